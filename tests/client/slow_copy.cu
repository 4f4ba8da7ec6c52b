#include <cuda_runtime.h>

#include "tests/client/slow_copy.h"

namespace ketstream::testing {
namespace {

__global__ void SlowCopyKernel(double* to, const double* from, size_t count) {
  for (int i = 0; i < 10; ++i) __nanosleep(1'000'000);
  for (size_t i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}

}  // namespace

void SlowCopy(void* to, const void* from, size_t count, cudaStream_t stream) {
  SlowCopyKernel<<<1, 1024, 0, stream>>>(static_cast<double*>(to), static_cast<const double*>(from),
                                         count);
}

}  // namespace ketstream::testing
