#include "kernels/cuda/jobs.h"
#include "kernels/cuda/measure.cuh"

namespace ketstream::kernels::cuda {
namespace {

using kernels::RunIndex;

constexpr int kThreadBits = 7;

__device__ __forceinline__ void RunIndex(const training::Measure& job, int64_t i,
                                         Reporter /*report*/) {
  const auto& [data, type] = job.on.states;
  if (type == ScalarType::kComplex64)
    return MeasureShare(job, job.on.ShareOf(static_cast<const Complex<float>*>(data), i), i);
  MeasureShare(job, job.on.ShareOf(static_cast<const Complex<double>*>(data), i), i);
}

template <typename Own>
__global__ void __launch_bounds__(1 << kThreadBits)
    JobKernel(const __grid_constant__ Own job, int64_t begin, int64_t end, Reporter report) {
  const int64_t i = begin + (int64_t{blockIdx.x} << kThreadBits) + threadIdx.x;
  if (i < end) RunIndex(job, i, report);
}

}  // namespace

cudaError_t RunJob(const Job& job, int64_t begin, int64_t end, FaultSink faults,
                   cudaStream_t stream) {
  std::visit(
      [&]<typename Own>(const Own& own) {
        if constexpr (std::is_same_v<Own, training::BackwardPass>) {
          LaunchBackwardPass(own, begin, end, stream);
        } else {
          JobKernel<<<Tiles(end - begin, kThreadBits), 1 << kThreadBits, 0, stream>>>(
              own, begin, end, Reporter{faults});
        }
      },
      job);
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda
