// Sums over the threads of a row, within one warp.
#pragma once

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/jobs.h"

namespace ketstream::kernels::cuda {

// The threads of one warp that have the same row. Together they give one partial sum.
struct WarpTeam {
  __device__ explicit WarpTeam(int qubits)
      : bits(min(circuit::PaddedQubits(qubits), kSummedQubits) - circuit::kRegisterQubits) {}

  __device__ uint32_t size() const { return 1U << bits; }
  __device__ uint32_t member() const { return threadIdx.x & (size() - 1); }
  __device__ uint32_t mask() const {
    return ~0U >> (kWarp - size()) << (threadIdx.x % kWarp - member());
  }

  template <typename Real>
  __device__ __forceinline__ Real Sum(Real value) const {
    if (size() == kWarp) {
#pragma unroll
      for (int distance = kWarp / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(~0U, value, distance);
      return value;
    }
    for (uint32_t distance = size() / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(mask(), value, static_cast<int>(distance));
    return value;
  }

  int bits;
};

// Measures share `i`, whose amplitudes may be in shared memory.
template <typename Real>
__device__ __forceinline__ void MeasureShare(const Measure& job, const PauliShare<Real>& share,
                                             int64_t i) {
  const WarpTeam team(job.on.qubits);
  double* sums = job.partial_sums.first + (i >> team.bits) * job.partial_sums.outputs;
  const uint32_t first = job.on.terms->observable;
  share.Measure(job.on.terms, job.on.count, [&](uint32_t observable, double sum) {
    sum = team.Sum(sum);
    if (team.member() == 0) sums[observable - first] = sum;
  });
}

}  // namespace ketstream::kernels::cuda
