#include <cuda_runtime.h>

#include "tests/server/trap.h"

namespace ketstream::testing {
namespace {

__global__ void TrapKernel() { __trap(); }

}  // namespace

void RunKernelThatTraps() {
  TrapKernel<<<1, 1>>>();
  cudaDeviceSynchronize();
}

cudaError_t LaunchTooManyThreads() {
  TrapKernel<<<1, 1 << 20>>>();
  return cudaGetLastError();
}

}  // namespace ketstream::testing
