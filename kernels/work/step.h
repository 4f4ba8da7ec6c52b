// What a worker runs without a break.
#pragma once

#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "absl/time/time.h"
#include "kernels/backend/loop.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels {

// From host memory to the device's, or back.
struct Copy {
  std::byte* to;
  const std::byte* from;
  uint64_t bytes;
};

struct Stretch {
  const Loop* loop;
  int64_t begin;
  int64_t end;
};

// A step's copies in, kernels and copies out run in that order.
struct Step {
  absl::InlinedVector<Copy, 1> copies_in;
  absl::InlinedVector<Stretch, 2> kernels;
  absl::InlinedVector<Copy, 1> copies_out;
  // An estimate of its time.
  double seconds = 0;

  // The worker sets these. On a GPU the times are those of the whole group that the step ran in.
  absl::Status status;
  Fault fault = kNoFault;
  absl::Duration copy_time;
  absl::Duration kernel_time;
};

}  // namespace ketstream::kernels
