#include "tests/support/cuda_batch.h"

#include <algorithm>

#include "absl/log/check.h"

namespace ketstream::testing {

bool HasGpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

void CheckCuda(cudaError_t error) { CHECK_EQ(error, cudaSuccess) << cudaGetErrorString(error); }

CudaBatch::CudaBatch(std::span<const std::byte> input, uint64_t input_bytes, uint64_t output_bytes,
                     uint64_t scratch_bytes) {
  auto* rows = Allocate(input_bytes);
  CheckCuda(cudaMemcpy(rows, input.data(), input.size(), cudaMemcpyDefault));
  for (uint64_t done = input.size(); done < input_bytes; done *= 2) {
    CheckCuda(cudaMemcpy(rows + done, rows, std::min(done, input_bytes - done), cudaMemcpyDefault));
  }
  void* raised = nullptr;
  CheckCuda(cudaMallocHost(&raised, sizeof(uint32_t)));
  memory_.emplace_back(raised, cudaFreeHost);
  arrays_ = {.input = rows, .output = Allocate(output_bytes), .scratch = Allocate(scratch_bytes)};
  context_.faults = {.first = reinterpret_cast<kernels::Fault*>(Allocate(sizeof(kernels::Fault))),
                     .raised = static_cast<uint32_t*>(raised)};
  *context_.faults.raised = 0;
}

kernels::Fault CudaBatch::FirstFault() const {
  CheckCuda(cudaDeviceSynchronize());
  kernels::Fault fault = kernels::kNoFault;
  CheckCuda(cudaMemcpy(&fault, context_.faults.first, sizeof(fault), cudaMemcpyDefault));
  CHECK_EQ(*context_.faults.raised != 0, fault != kernels::kNoFault);
  return fault;
}

std::byte* CudaBatch::Allocate(uint64_t bytes) {
  if (bytes == 0) return nullptr;
  void* data = nullptr;
  CheckCuda(cudaMalloc(&data, bytes));
  memory_.emplace_back(data, cudaFree);
  CheckCuda(cudaMemset(data, 0xFF, bytes));
  return static_cast<std::byte*>(data);
}

}  // namespace ketstream::testing
