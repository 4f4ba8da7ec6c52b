// The job that takes an amplitude start out of rows that hold angles too. kernels/backend/job.h
// says what a job is.
#pragma once

#include "kernels/math/families.h"
#include "kernels/math/scalar_type.h"

namespace ketstream::kernels {

// Copies the amplitudes out of the rows into a dense array. An index is one of its real values.
struct GatherAmplitudes {
  RealInput rows;
  int64_t columns;
  StartColumns start;
  // The amplitudes that follow the row's own, up to `start.padded`.
  Complex<double> pad;
  double* out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t first = i / start.Gathered(columns) * columns + start.first;
    const int64_t at = i % start.Gathered(columns);
    const bool is_imaginary = at % 2 != 0;
    if (start.padded != 0 && at / 2 >= start.AmplitudesIn(columns)) {
      out[i] = is_imaginary ? pad.im : pad.re;
    } else if (start.gathers_pairs() == start.in_pairs) {
      out[i] = rows[first + at];
    } else {
      out[i] = is_imaginary ? 0 : rows[first + at / 2];
    }
  }
};

}  // namespace ketstream::kernels
