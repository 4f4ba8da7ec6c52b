// Checks rows in host memory as they arrive. No tile of a Gram matrix may go out before its batch
// is known to be good, so there, unlike in encoding, the check is a pass of its own.
#pragma once

#include "kernels/backend/backend.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels {

// Checks rows that are in a region, as loops for an engine. It leaves out a circuit's angles, and
// needs a byte of scratch for each row.
Loops CheckValues(const Backend& backend, const Plan& plan, const Arrays& arrays);

class RowCheck {
 public:
  // The first fault in the first `bytes` of `input`. Each call reads only the bytes that are new.
  Fault UpTo(const Plan& plan, const void* input, uint64_t bytes);

 private:
  Fault ScanValues(const Shape& shape, const Normalise& family, const void* input, int64_t end);

  int64_t values_ = 0;
  // Whether the row that has partly arrived has a value that isn't zero.
  bool has_norm_ = false;
  // The sum of squares so far of the row that has partly arrived, if its norm must be 1.
  double squares_ = 0;
};

}  // namespace ketstream::kernels
