// The kernels of a Pauli chain. A block does an index of the stages that need a team, and a thread
// one of the others.
#include "kernels/backend/chain_team.h"
#include "kernels/cuda/families.cuh"
#include "kernels/cuda/jobs.h"

namespace ketstream::kernels::cuda {
namespace {

constexpr uint32_t kWarpThreads = kWarp;
constexpr uint32_t kMostChainThreads = 256;

// The Team of chain_team.h.
struct ChainBlock {
  using Number = double;
  [[maybe_unused]] static constexpr int kRows = 1;

  __device__ static uint32_t thread() { return threadIdx.x; }
  __device__ static uint32_t size() { return blockDim.x; }
  __device__ static void Sync() { __syncthreads(); }
  __device__ static double Lane(double number, int /*lane*/) { return number; }
  __device__ static void SetLane(double& number, int /*lane*/, double value) { number = value; }
  __device__ static double* shared() { return SharedMemory<double>(); }

  __device__ static Complex<double> Phasor(double angle) {
    Complex<double> phasor;
    sincos(angle, &phasor.im, &phasor.re);
    return phasor;
  }

  template <size_t kCount>
  __device__ static void AddUp(std::array<double, kCount>& numbers) {
    __shared__ std::array<std::array<double, kCount>, kMostChainThreads / kWarpThreads> of_warps;
    for (double& each : numbers) {
      for (uint32_t distance = kWarpThreads / 2; distance > 0; distance /= 2)
        each += __shfl_xor_sync(~0U, each, static_cast<int>(distance));
    }
    if (size() == kWarpThreads) return;
    if (thread() % kWarpThreads == 0) of_warps[thread() / kWarpThreads] = numbers;
    __syncthreads();
    for (uint32_t warp = 1; warp < size() / kWarpThreads && thread() == 0; ++warp) {
      for (size_t i = 0; i < kCount; ++i) numbers[i] += of_warps[warp][i];
    }
  }
};

template <ChainStage::Kind kKind>
__global__ void __launch_bounds__(kMostChainThreads)
    PauliChainKernel(const __grid_constant__ ChainStage stage, int64_t begin, int64_t end) {
  const int64_t block = blockIdx.x;
  const int64_t i = begin + (stage.needs_team() ? block : block * blockDim.x + threadIdx.x);
  if (i >= end) return;
#ifdef __CUDA_ARCH__
  pauli::RunStage<ChainBlock, kKind>(stage, i);
#endif
}

}  // namespace

void LaunchChainStage(const ChainStage& stage, const JobLaunch& launch) {
  const int64_t indices = launch.end - launch.begin;
  // The number of groups is a power of two. So is the team, which depends on nothing else, and nor
  // then does the order of its sums.
  const uint32_t team = std::clamp(stage.counts.most_groups, kWarpThreads, kMostChainThreads);
  const uint32_t threads = stage.needs_team() ? team : 2 * kWarpThreads;
  const int64_t blocks = stage.needs_team() ? indices : CeilDiv<int64_t>(indices, threads);
  // What shared memory doesn't take is left to the L1 cache.
  size_t shared = 0;
  if (stage.layout.areas == 0 && stage.kind == ChainStage::Kind::kSweeps)
    shared = sizeof(double) * 2 * stage.counts.vector;
  if (stage.layout.areas == 0 && stage.kind == ChainStage::Kind::kTorques)
    shared = sizeof(double) * stage.layout.area;
  pauli::VisitKind(stage.kind, [&](auto kind) {
    PauliChainKernel<decltype(kind)::value>
        <<<blocks, threads, shared, launch.stream>>>(stage, launch.begin, launch.end);
  });
}

}  // namespace ketstream::kernels::cuda
