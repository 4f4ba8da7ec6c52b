#include "kernels/cuda/encode.h"
#include "kernels/cuda/families.cuh"

namespace ketstream::kernels::cuda {
namespace {

void Run(const Launch& launch, const Layered& recipe) {
  VisitOutput(launch.shape.output, launch.buffers.output,
              [&](auto* states) { RunLayered(launch, recipe, states); });
}

}  // namespace

cudaError_t Prepare(DeviceLimits* limits) {
  int device = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error != cudaSuccess) return error;
  error = cudaDeviceGetAttribute(&limits->shared_memory_bytes,
                                 cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (error == cudaSuccess) error = PrepareLayered<float>(*limits);
  return error == cudaSuccess ? PrepareLayered<double>(*limits) : error;
}

uint64_t ScratchBytes(const Plan& plan) {
  return std::holds_alternative<Normalise>(plan.recipe()) ? NormaliseScratchBytes(plan.shape) : 0;
}

cudaError_t Encode(const Plan& plan, const Buffers& buffers, const DeviceLimits& limits,
                   cudaStream_t stream) {
  if (plan.shape.rows == 0) return cudaSuccess;
  const Launch launch = {plan.shape, buffers, limits, stream};
  std::visit([&](const auto& recipe) { Run(launch, recipe); }, plan.recipe());
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda
