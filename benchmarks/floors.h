// Kernels that only move bytes: the least time that an encoding of the same shape could take.
#pragma once

#include <cstdint>

namespace ketstream::testing {

// Queues, on the default stream, a kernel that reads `input` and fills `output`. Sizes are rounded
// down to 16 bytes, and `input_bytes` is at most twice `output_bytes`.
void LaunchFloor(const void* input, uint64_t input_bytes, void* output, uint64_t output_bytes);

}  // namespace ketstream::testing
