// What the CUDA kernel families have in common.
#pragma once

#include <cuda_runtime.h>

#include <bit>

#include "kernels/cuda/encode.h"

namespace ketstream::kernels::cuda {

inline constexpr int kWarp = 32;

struct Launch {
  Shape shape;
  Buffers buffers;
  cudaStream_t stream;
  DeviceLimits limits;
  PassRange passes;

  RealInput real_input() const { return {buffers.input, shape.input}; }
};

// Each queues kernels for at least one row, and leaves any error to cudaGetLastError.
void Run(const Launch& launch, const Normalise& family);
void Run(const Launch& launch, const Product& family);
void Run(const Launch& launch, const Basis& family);
template <typename Real>
void RunLayered(const Launch& launch, const Layered& family, Complex<Real>* states);

// The sum of the squares of a row and its padding, each value multiplied by `prescale`.
struct Norm {
  double squares;
  double prescale;
};

// For rows of more than kMaxBlockColumns. Returns where in the scratch their norms will be.
const Norm* FindNorms(const Launch& launch, const Normalise& family);

uint64_t NormaliseScratchBytes(const Shape& shape);
template <typename Real>
cudaError_t PrepareLayered(const DeviceLimits& limits);
template <typename Real>
int LayeredTileBits(const DeviceLimits& limits);

// The number of tiles of 2^bits that cover `count`.
constexpr int64_t Tiles(int64_t count, int bits) {
  return (count + (int64_t{1} << bits) - 1) >> bits;
}

struct Reporter {
  FaultSink sink;

  __device__ void operator()(Fault fault) const {
    // NOLINTNEXTLINE(google-runtime-int): CUDA's atomics take no other 64-bit type.
    using Word = unsigned long long;
    fault += MakeFault(sink.first_row, 0, FaultKind{});
    if (atomicMin(reinterpret_cast<Word*>(sink.first), Word{fault}) == kNoFault) *sink.raised = 1;
  }
};

// The type of the same size that CUDA's loads and stores with hints take.
template <typename T>
using Hintable =
    std::conditional_t<sizeof(T) == 16, uint4, std::conditional_t<sizeof(T) == 8, uint2, uint32_t>>;

// LoadLast and StoreLast are for data that the kernel won't read again, which are then the first to
// leave the cache.
template <typename T>
__device__ T LoadLast(const T* from) {
  return std::bit_cast<T>(__ldcs(reinterpret_cast<const Hintable<T>*>(from)));
}
template <typename T>
__device__ void StoreLast(T* to, T value) {
#ifdef __NVCC__
  __stcs(reinterpret_cast<Hintable<T>*>(to), std::bit_cast<Hintable<T>>(value));
#else  // clang-tidy's headers lack it.
  *to = value;
#endif
}

// This leaves the L1 cache to other data.
template <typename T>
__device__ T LoadPastL1(const T* from) {
  return std::bit_cast<T>(__ldcg(reinterpret_cast<const Hintable<T>*>(from)));
}

// The block's dynamic shared memory.
template <typename T>
__device__ T* SharedMemory() {
  extern __shared__ uint4 shared_memory[];  // NOLINT(modernize-avoid-c-arrays)
  return reinterpret_cast<T*>(shared_memory);
}

}  // namespace ketstream::kernels::cuda
