// Runs groups of steps on one CUDA stream.
#pragma once

#include <cuda_runtime_api.h>

#include "server/runtime/device.h"

namespace ketstream::server {

// For clean-up, which has no caller to tell: logs a failure.
void CudaWarn(cudaError_t error, std::string_view call);

absl::StatusOr<std::unique_ptr<Worker>> OpenCudaWorker(int ordinal, bool urgent);

}  // namespace ketstream::server
