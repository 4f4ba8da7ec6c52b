#include "kernels/cuda/circuit.h"
#include "kernels/cuda/encode.h"
#include "kernels/cuda/families.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/layered_passes.h"

namespace ketstream::kernels::cuda {
namespace {

void Run(const Launch& launch, const Layered& family) {
  VisitOutput(launch.shape.output, launch.buffers.output,
              [&](auto* states) { RunLayered(launch, family, states); });
}

}  // namespace

cudaError_t Prepare(DeviceLimits* limits) {
  int device = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error != cudaSuccess) return error;
  error = cudaDeviceGetAttribute(&limits->shared_memory_bytes,
                                 cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  if (error == cudaSuccess) error = PrepareCircuits();
  if (error == cudaSuccess) error = PrepareBackwardPass();
  if (error == cudaSuccess) error = PrepareSmallCircuits(*limits);
  if (error == cudaSuccess) error = PrepareLayered<float>(*limits);
  return error == cudaSuccess ? PrepareLayered<double>(*limits) : error;
}

uint64_t ScratchBytes(const Plan& plan) {
  // For a relay's signals.
  if (std::holds_alternative<Layered>(plan.family()) && plan.shape.qubits > kLargeTileBits)
    return sizeof(uint64_t) * plan.shape.rows;
  return std::holds_alternative<Normalise>(plan.family()) ? NormaliseScratchBytes(plan.shape) : 0;
}

int CountPasses(const Plan& plan, const DeviceLimits& limits) {
  const auto* family = std::get_if<Layered>(&plan.family());
  if (family == nullptr) return 1;
  const int tile_bits = plan.shape.output == ScalarType::kComplex64
                            ? LayeredTileBits<float>(limits)
                            : LayeredTileBits<double>(limits);
  const std::vector<Pass> passes = PlanPasses(*family, plan.shape.qubits, tile_bits);
  return AreRelayed(passes) ? 1 : static_cast<int>(passes.size());
}

cudaError_t Encode(const Plan& plan, PassRange passes, const Buffers& buffers,
                   const DeviceLimits& limits, cudaStream_t stream) {
  const Launch launch = {plan.shape, buffers, stream, limits, passes};
  std::visit(
      [&]<typename FamilyType>(const FamilyType& family) {
        if constexpr (!std::is_same_v<FamilyType, Interpreted>) Run(launch, family);
      },
      plan.family());
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda
