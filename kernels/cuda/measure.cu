// Measures and applies Pauli strings in states that are in global memory.
#include "kernels/cuda/job_kernel.cuh"
#include "kernels/cuda/measure.cuh"

namespace ketstream::kernels::cuda {
namespace {

struct MeasureShares {
  Measure job;

  __device__ __forceinline__ void operator()(int64_t i) const {
    const auto& [data, type] = job.on.states;
    if (type == ScalarType::kComplex64)
      return MeasureShare(job, job.on.ShareOf(static_cast<const Complex<float>*>(data), i), i);
    MeasureShare(job, job.on.ShareOf(static_cast<const Complex<double>*>(data), i), i);
  }
};

}  // namespace

void LaunchMeasure(const Measure& measure, const JobLaunch& launch) {
  LaunchJob(MeasureShares{measure}, launch);
}

template void LaunchJob(const Observe&, const JobLaunch&);

}  // namespace ketstream::kernels::cuda
