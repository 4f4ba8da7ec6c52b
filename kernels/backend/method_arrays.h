// What a method without the whole state vector reads and writes, for one group of rows.
// kernels/operations/methods/method.h has the idea.
#pragma once

#include <cstddef>

#include "kernels/math/scalar_type.h"

namespace ketstream::kernels {

// The cotangents of a group's expectations.
struct ExpectationCotangents {
  // As [row][observable].
  RealInput given;
  int64_t observables;
  // In a Jacobian, this observable has the cotangent 1 and the others 0. Otherwise it is negative.
  int64_t only;

  KETSTREAM_INLINE double At(int64_t row, int64_t observable) const {
    if (only >= 0) return observable == only ? 1 : 0;
    return given[row * observables + observable];
  }
};

// The addresses are in the backend's memory.
struct MethodArrays {
  int64_t rows;
  // A copy of the method's tables.
  const std::byte* tables;
  std::byte* scratch;
  // As [angle][row].
  const double* angles;
  // Only for a gradient.
  ExpectationCotangents cotangents;
  // The pieces of the expectations, or the angles' gradients, as [number][row].
  double* out;
};

}  // namespace ketstream::kernels
