#include "kernels/compiler/footprint.h"

#include <format>

#include "common/error.h"

namespace ketstream::kernels::circuit {

absl::Status Footprint::Within(uint64_t limit) const {
  if (bytes() <= limit) return absl::OkStatus();
  return Error({.cause = Cause::kTooLarge, .bytes_needed = bytes(), .bytes_limit = limit},
               std::format("compiling the circuit may take {} bytes or more, and the limit is {} "
                           "(--compile_memory)",
                           bytes(), limit));
}

}  // namespace ketstream::kernels::circuit
