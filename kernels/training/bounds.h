// The range that an observable's expectation lies in. Rounding can take a sum just past it, as to
// <Z> = 1 + 2e-16, whose arccos is NaN. So each result is brought back into it.
#pragma once

#include "kernels/complex.h"

namespace ketstream::kernels::training {

struct Bounds {
  double least;
  double most;

  KETSTREAM_INLINE double Clamp(double value) const {
    if (value < least) return least;
    return value > most ? most : value;
  }
};

}  // namespace ketstream::kernels::training
