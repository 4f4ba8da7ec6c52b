// Reads the protocol's circuits.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/compiler/footprint.h"

namespace ketstream::server {

// It counts the gates and nodes before it allocates any. The compiler checks what they mean.
absl::StatusOr<kernels::circuit::Circuit> ParseCircuit(
    std::string_view serialized, uint64_t memory = kernels::circuit::kMostCompileBytes);

}  // namespace ketstream::server
