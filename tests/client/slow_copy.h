#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace ketstream::testing {

// Queues a kernel that idles for some milliseconds, and only then copies `count` doubles.
void SlowCopy(void* to, const void* from, size_t count, cudaStream_t stream);

}  // namespace ketstream::testing
