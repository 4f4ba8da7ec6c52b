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

}  // namespace ketstream::testing
