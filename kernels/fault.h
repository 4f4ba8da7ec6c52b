// Bad values, as kernels report them. A kernel checks a value each time that it reads it, so
// input that a client rewrites meanwhile can spoil only that client's states.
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
