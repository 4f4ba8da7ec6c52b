#include <cuda_runtime.h>

#include "tests/support/cuda_batch.h"

namespace ketstream::testing {
namespace {

template <typename Real>
__global__ void SquaredNormKernel(const kernels::Complex<Real>* values, uint64_t count,
                                  double* total) {
  double sum = 0;
  for (uint64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    const kernels::Complex<double> value = kernels::Cast<double>(values[i]);
    sum += value.re * value.re + value.im * value.im;
  }
  atomicAdd(total, sum);
}

}  // namespace

double SquaredNormOnGpu(kernels::ScalarType type, void* values, uint64_t count) {
  double* total = nullptr;
  CheckCuda(cudaMalloc(&total, sizeof(double)));
  CheckCuda(cudaMemset(total, 0, sizeof(double)));
  VisitOutput(type, values,
              [&](auto* typed) { SquaredNormKernel<<<256, 256>>>(typed, count, total); });
  double result = 0;
  CheckCuda(cudaMemcpy(&result, total, sizeof(double), cudaMemcpyDefault));
  CheckCuda(cudaFree(total));
  return result;
}

}  // namespace ketstream::testing
