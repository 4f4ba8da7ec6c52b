// Bad values, as kernels report them. A kernel checks a value each time that it reads it, so
// input that a client rewrites meanwhile can spoil only that client's states.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/encodings/program.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels {

// The bytes of the batch's input that it takes to describe a fault.
struct Evidence {
  uint64_t offset;
  uint64_t bytes;
};
Evidence EvidenceOf(Fault fault, const Plan& plan);

// The error for `fault`. `evidence` is in host memory, and `first_row` is the number by which the
// client knows the batch's first row.
absl::Status FaultStatus(Fault fault, const Plan& plan, const void* evidence, uint64_t first_row);

}  // namespace ketstream::kernels
