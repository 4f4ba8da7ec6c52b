// Fetches the input of kernels that read little and write much into the L2 cache, in bursts.
// Left to each block, those reads keep turning the memory bus around.
#pragma once

#include <bit>

#include "kernels/cuda/families.cuh"

namespace ketstream::kernels::cuda {

class ReadAhead {
 public:
  // Block b of the kernel writes the b-th tile of 2^`tile_bits` amplitudes.
  ReadAhead(const Launch& launch, int tile_bits)
      : input_(static_cast<const char*>(launch.buffers.input)), size_(launch.shape.input_bytes()) {
    const Shape& shape = launch.shape;
    // Short enough that what was fetched is still in the cache when it is used.
    constexpr uint64_t kPeriodBytes = uint64_t{8} << 20U;
    const int amplitude_bits = std::countr_zero(kPeriodBytes / SizeOf(shape.output));
    period_bits_ = amplitude_bits - tile_bits;
    period_bytes_ = (SizeOf(shape.input) * shape.columns << amplitude_bits) >> shape.qubits;
  }

  // The first blocks of each period fetch the next one's input, a line for each thread.
  __device__ void Prefetch() const {
    constexpr uint32_t kLine = 128;
    const uint32_t in_period = blockIdx.x & ((1U << period_bits_) - 1);
    const uint32_t offset = (in_period * blockDim.x + threadIdx.x) * kLine;
    if (offset >= period_bytes_) return;
    const uint64_t address = uint64_t{(blockIdx.x >> period_bits_) + 1} * period_bytes_ + offset;
    if (address < size_) asm volatile("prefetch.global.L2 [%0];" ::"l"(input_ + address));
  }

 private:
  const char* input_;
  uint64_t size_;
  uint32_t period_bytes_;
  int period_bits_;
};

}  // namespace ketstream::kernels::cuda
