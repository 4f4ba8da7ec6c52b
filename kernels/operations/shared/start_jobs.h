// The job that takes an amplitude start out of rows that hold angles too. kernels/backend/job.h
// says what a job is.
#pragma once

#include "kernels/math/scalar_type.h"

namespace ketstream::kernels {

// Copies the rows' values from column `first` on into a dense array. An index is one of the values.
struct GatherAmplitudes {
  RealInput rows;
  int64_t columns;
  int64_t first;
  double* out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    out[i] = rows[i / (columns - first) * columns + first + i % (columns - first)];
  }
};

}  // namespace ketstream::kernels
