// Runs groups of steps on one CUDA stream.
#pragma once

#include <cuda_runtime_api.h>

#include "common/thread_pool.h"
#include "server/runtime/device.h"

namespace ketstream::server {

// For clean-up, which has no caller to tell: logs a failure.
void CudaWarn(cudaError_t error, std::string_view call);

// `copiers` are for CudaStaging.
absl::StatusOr<std::unique_ptr<Worker>> OpenCudaWorker(int ordinal, bool urgent,
                                                       ThreadPool* copiers);

}  // namespace ketstream::server
