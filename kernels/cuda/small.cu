// The kernels of small circuits. small_launch.h has the idea.
#include <algorithm>

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/small_block.h"

namespace ketstream::kernels::cuda {
namespace {

// The Block of small_team.h.
struct GpuBlock {
  __device__ static uint32_t thread() { return threadIdx.x; }
  __device__ static uint32_t number() { return blockIdx.x; }
  __device__ static uint32_t count() { return gridDim.x; }
  __device__ static std::byte* memory() { return SharedMemory<std::byte>(); }
  __device__ static void Sync() { __syncthreads(); }
  template <typename Number>
  __device__ static Number Swap(Number value, uint32_t distance) {
    return __shfl_xor_sync(~0U, value, static_cast<int>(distance));
  }
  __device__ void Report(Fault fault) const { (*reporter)(fault); }

  const Reporter* reporter;
};

template <typename Real, bool kGradients>
__global__ void __launch_bounds__(1 << SmallLayout::MostTeamBits(kGradients), kGradients ? 1 : 3)
    SmallKernel(const __grid_constant__ SmallLaunch launch,
                const __grid_constant__ Reporter reporter) {
  RunSmallBlock<Real, kGradients>(launch, GpuBlock{&reporter});
}

auto KernelFor(ScalarType states, bool has_gradients) {
  if (states == ScalarType::kComplex64)
    return has_gradients ? SmallKernel<float, true> : SmallKernel<float, false>;
  return has_gradients ? SmallKernel<double, true> : SmallKernel<double, false>;
}

}  // namespace

cudaError_t PrepareSmallCircuits(const DeviceLimits& limits) {
  for (const ScalarType states : {ScalarType::kComplex64, ScalarType::kComplex128}) {
    for (const bool has_gradients : {false, true}) {
      const cudaError_t error = cudaFuncSetAttribute(KernelFor(states, has_gradients),
                                                     cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                     limits.shared_memory_bytes);
      if (error != cudaSuccess) return error;
    }
  }
  return cudaSuccess;
}

void LaunchSmall(const SmallLaunch& launch, FaultSink faults, cudaStream_t stream) {
  // Several times what the largest GPU holds at once, so that its last blocks end close together.
  constexpr int64_t kMostBlocks = 1 << 14;
  const SmallLayout& layout = launch.layout;
  const int64_t blocks = std::min(Tiles(launch.end - launch.begin, layout.row_bits), kMostBlocks);
  const auto kernel = KernelFor(launch.shape.output, launch.result == SmallRun::Result::kGradients);
  kernel<<<blocks, layout.threads(), layout.bytes, stream>>>(launch, Reporter{faults});
}

}  // namespace ketstream::kernels::cuda
