// Runs groups of jobs on one CUDA stream.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/encode.h"
#include "server/engine/device.h"

namespace ketstream::server {

// cudaErrorMemoryAllocation becomes kResourceExhausted, and any other error kInternal.
absl::Status CudaStatus(cudaError_t error, std::string_view call);

// For clean-up, which has no caller to tell: logs a failure.
void CudaWarn(cudaError_t error, std::string_view call);

// Where things are in a job's working memory. An input or output that is already on the device
// takes no room there.
struct WorkingLayout {
  WorkingLayout(const kernels::Plan& plan, Space input_space, Space output_space);

  uint64_t output;  // The input is at the start.
  uint64_t scratch;
  uint64_t bytes;
};

absl::StatusOr<std::unique_ptr<Lane>> OpenCudaLane(int ordinal, kernels::cuda::DeviceLimits limits,
                                                   bool urgent);

}  // namespace ketstream::server
