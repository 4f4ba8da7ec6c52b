#pragma once

#include <cuda_runtime_api.h>

namespace ketstream::testing {

// Leaves the current GPU's context with an error that every later call reports.
void RunKernelThatTraps();

// The same kernel, in a launch that is refused and does no harm.
cudaError_t LaunchTooManyThreads();

}  // namespace ketstream::testing
