// Checks rows in host memory as they arrive. No tile of a Gram matrix may go out before its batch
// is known to be good, so there, unlike in encoding, the check is a pass of its own.
#pragma once

#include "kernels/fault_code.h"
#include "kernels/plan.h"

namespace ketstream::kernels {

class RowCheck {
 public:
  // The first fault in the first `bytes` of `input`. It takes only as long as what is new.
  Fault UpTo(const Plan& plan, const void* input, uint64_t bytes);

 private:
  Fault CheckValues(const Shape& shape, const Normalise& recipe, const void* input, int64_t end);

  int64_t values_ = 0;
  // Whether the row that has partly arrived has a value that isn't zero.
  bool has_norm_ = false;
};

}  // namespace ketstream::kernels
