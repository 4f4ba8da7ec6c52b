#include <cuda_runtime.h>

#include <array>

#include "benchmarks/floors.h"

namespace ketstream::testing {
namespace {

constexpr int kThreads = 256;
constexpr int kWords = 4;

// A block fills kWords words a thread, after reading its share of the input.
__global__ void FloorKernel(const uint4* __restrict__ input, int64_t input_words, int share,
                            uint4* __restrict__ output, int64_t output_words) {
  uint4 value = {blockIdx.x, threadIdx.x, 0x9E3779B9U * threadIdx.x, ~blockIdx.x};
  if (share > 0) {
    std::array<uint4, 2 * kWords> words = {};
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) {
      const int place = i * kThreads + threadIdx.x;
      const int64_t index = int64_t{blockIdx.x} * share + place;
      if (place < share && index < input_words) words[i] = input[index];
    }
#pragma unroll
    for (const uint4& word : words) {
      value = {value.x ^ word.x, value.y ^ word.y, value.z ^ word.z, value.w ^ word.w};
    }
  }
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    const int64_t index = (int64_t{blockIdx.x} * kWords + i) * kThreads + threadIdx.x;
    if (index < output_words) output[index] = value;
  }
}

}  // namespace

void LaunchFloor(const void* input, uint64_t input_bytes, void* output, uint64_t output_bytes) {
  const auto input_words = static_cast<int64_t>(input_bytes / sizeof(uint4));
  const auto output_words = static_cast<int64_t>(output_bytes / sizeof(uint4));
  constexpr int64_t kBlockWords = int64_t{kThreads} * kWords;
  const int64_t blocks = (output_words + kBlockWords - 1) / kBlockWords;
  FloorKernel<<<blocks, kThreads>>>(static_cast<const uint4*>(input), input_words,
                                    static_cast<int>((input_words + blocks - 1) / blocks),
                                    static_cast<uint4*>(output), output_words);
}

}  // namespace ketstream::testing
