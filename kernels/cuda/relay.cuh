// Lets one launch take two passes over rows that no block can hold, the second while a row is still
// in the L2 cache.
//
// Each block does the first pass on its own piece, and then the second on the same piece of the row
// before. So it waits only for blocks of lower numbers, which wait for nothing until their first
// pass is done. Like CUB's scan, this relies on blocks starting in the order of their numbers.
#pragma once

#include <cuda/atomic>

#include "kernels/cuda/families.cuh"

namespace ketstream::kernels::cuda {

// Beyond this, a row would have left the cache.
inline constexpr int kMaxRelayQubits = 20;

// The words in the scratch by which blocks tell each other of their progress.
class Signals {
 public:
  // Queues their zeroing.
  Signals(const Launch& launch, int64_t count)
      : words_(static_cast<uint64_t*>(launch.buffers.scratch)) {
    cudaMemsetAsync(words_, 0, sizeof(uint64_t) * count, launch.stream);
  }

  __device__ auto operator[](int64_t i) const {
    return ::cuda::atomic_ref<uint64_t, ::cuda::thread_scope_device>(words_[i]);
  }

 private:
  uint64_t* words_;
};

}  // namespace ketstream::kernels::cuda
