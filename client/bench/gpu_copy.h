// The benchmark's own use of the GPU. In a build without CUDA, both fail.
#pragma once

#include <cstddef>

#include "absl/status/statusor.h"

namespace ketstream::bench {

// Between the host and `gpu`, in either direction. Waits for the copy.
absl::Status GpuCopy(int gpu, void* to, const void* from, size_t bytes);

// Bytes a second from pinned memory to `gpu`, in back-to-back copies of `bytes`.
absl::StatusOr<double> PinnedCopyRate(int gpu, size_t bytes);

}  // namespace ketstream::bench
