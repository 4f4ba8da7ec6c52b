// Reads weights that a caller in this process has on the GPU, so that they never visit the host.
#include "kernels/cuda/job_kernel.cuh"

namespace ketstream::kernels::cuda {
namespace {

struct CopyWeights {
  RealInput weights;
  double* to;

  template <typename Report>
  KETSTREAM_INLINE void operator()(int64_t i, Report report) const {
    to[i] = weights[i];
    if (!std::isfinite(to[i])) report(MakeFault(0, 0, FaultKind::kNotFinite));
  }
};

}  // namespace

void LaunchWeights(RealInput weights, double* to, const JobLaunch& launch) {
  LaunchJob(CopyWeights{weights, to}, launch);
}

}  // namespace ketstream::kernels::cuda
