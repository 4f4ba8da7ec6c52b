// CUDA's errors as statuses.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/status.h"

namespace ketstream {

// cudaErrorMemoryAllocation becomes kResourceExhausted, and any other error kInternal.
absl::Status CudaStatus(cudaError_t error, std::string_view call);

}  // namespace ketstream
