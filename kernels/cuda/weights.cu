// Reads weights that a caller in this process has on the GPU, so that they never visit the host,
// and adds up the rows' gradients of the weights.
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

// A block has one weight, and a thread one of its partial sums.
__global__ void __launch_bounds__(kMostWeightSums)
    SumWeightsKernel(const SumWeights job, int64_t first_weight) {
  __shared__ std::array<double, kMostWeightSums / kWarp> of_warps;
  const int64_t weight = first_weight + blockIdx.x;
  const int64_t count = job.partial_sums.in_row;
  double sum = 0;
  if (weight < job.weights && int64_t{threadIdx.x} < count) {
    double& kept = job.partial_sums.At(0, threadIdx.x, weight);
    if (job.first_row > 0) sum = kept;
    const double* own = job.gradients + weight * job.rows;
#pragma unroll 4
    for (int64_t row = (threadIdx.x - job.first_row) & (count - 1); row < job.rows; row += count)
      sum += own[row] * job.scales.Of(row, -1);
    if (job.totals == nullptr) kept = sum;
  }
  if (job.totals == nullptr) return;
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(~0U, sum, distance);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = sum;
  __syncthreads();
  if (threadIdx.x > 0) return;
  for (uint32_t warp = 1; warp < blockDim.x / kWarp; ++warp) sum += of_warps[warp];
  job.totals[weight] = sum;
}

}  // namespace

void LaunchSumWeights(const SumWeights& sum, const JobLaunch& launch) {
  SumWeightsKernel<<<launch.end - launch.begin, RoundUp(sum.partial_sums.in_row, kWarp), 0,
                     launch.stream>>>(sum, launch.begin);
}

void LaunchWeights(RealInput weights, double* to, const JobLaunch& launch) {
  LaunchJob(CopyWeights{weights, to}, launch);
}

}  // namespace ketstream::kernels::cuda
