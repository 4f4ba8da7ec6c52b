// Bad values, as kernels report them. The kernel that uses a value also checks it, so input is
// read only once and can't change between the check and the use.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/fault_code.h"
#include "kernels/plan.h"

namespace ketstream::kernels {

// Where in the batch's input the bad value is, in bytes.
constexpr uint64_t OffsetOf(Fault fault, const Shape& shape) {
  return SizeOf(shape.input) * (RowOf(fault) * shape.columns + ColumnOf(fault));
}

// The error for `fault`. `value` is the bad value in host memory, and `first_row` is the number by
// which the client knows the batch's first row.
absl::Status FaultStatus(Fault fault, const Shape& shape, const void* value, uint64_t first_row);

}  // namespace ketstream::kernels
