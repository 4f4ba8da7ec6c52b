// A batch's buffers on a GPU, for tests and benchmarks. A CUDA error aborts the program.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "kernels/cuda/backend.h"

namespace ketstream::testing {

bool HasGpu();
void CheckCuda(cudaError_t error);

// Of `count` amplitudes in device memory.
double SquaredNormOnGpu(kernels::ScalarType type, void* values, uint64_t count);

class CudaBatch {
 public:
  // `input` is repeated until it fills its bytes. The output starts as NaNs. Each buffer is
  // an allocation of its exact size, so that compute-sanitizer sees any access beyond it.
  CudaBatch(std::span<const std::byte> input, uint64_t input_bytes, uint64_t output_bytes,
            uint64_t scratch_bytes);
  // For the plan's states.
  CudaBatch(const kernels::Backend& gpu, const kernels::Plan& plan,
            std::span<const std::byte> input)
      : CudaBatch(input, plan.shape.input_bytes(), plan.shape.output_bytes(),
                  gpu.ScratchBytes(plan)) {}

  const kernels::Arrays& arrays() const { return arrays_; }
  // It has the default stream.
  kernels::cuda::Context& context() { return context_; }

  // Synchronises the device.
  kernels::Fault FirstFault() const;

 private:
  using Memory = std::unique_ptr<void, cudaError_t (*)(void*)>;
  std::byte* Allocate(uint64_t bytes);

  std::vector<Memory> memory_;
  kernels::Arrays arrays_;
  kernels::cuda::Context context_;
};

}  // namespace ketstream::testing
