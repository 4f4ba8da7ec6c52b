// Unscaled Walsh-Hadamard transforms on the CPU. Real and imaginary parts transform alike, so the
// loops see a state as an array of reals.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/math/complex.h"

namespace ketstream::kernels::cpu {

template <int kBits, typename Value>
inline void Butterflies(std::array<Value, 1 << kBits>& values) {
#pragma GCC unroll 4
  for (int bit = 0; bit < kBits; ++bit) {
#pragma GCC unroll 16
    for (int i = 0; i < 1 << kBits; ++i) {
      if ((i >> bit & 1) != 0) continue;
      const Value zero = values[i];
      const Value one = values[i | 1 << bit];
      values[i] = zero + one;
      values[i | 1 << bit] = zero - one;
    }
  }
}

// Transforms 2^kBits runs of `width` amplitudes that start `stride` apart, across the runs.
template <int kBits, typename Real>
inline void TransformRuns(Complex<Real>* first, int64_t stride, int64_t width) {
  Real* reals = &first->re;
#pragma GCC ivdep
  for (int64_t i = 0; i < 2 * width; ++i) {
    std::array<Real, 1 << kBits> values;
#pragma GCC unroll 16
    for (int run = 0; run < 1 << kBits; ++run) values[run] = reals[2 * stride * run + i];
    Butterflies<kBits>(values);
#pragma GCC unroll 16
    for (int run = 0; run < 1 << kBits; ++run) reals[2 * stride * run + i] = values[run];
  }
}

// The same for 2^`bits` runs, three bits at a time: eight runs still fit the vector registers and
// the ways of the first cache.
template <typename Real>
inline void TransformRuns(Complex<Real>* first, int bits, int64_t stride, int64_t width) {
  for (int done = 0; done < bits; done += 3) {
    const int now = std::min(3, bits - done);
    // Runs that touch each other are one longer run.
    const bool dense = stride == width;
    const int64_t length = dense ? width << done : width;
    for (int64_t high = 0; high < int64_t{1} << bits; high += int64_t{1} << (done + now)) {
      for (int64_t low = 0; low < (dense ? 1 : int64_t{1} << done); ++low) {
        Complex<Real>* start = first + (high + low) * stride;
        if (now == 3) TransformRuns<3>(start, stride << done, length);
        if (now == 2) TransformRuns<2>(start, stride << done, length);
        if (now == 1) TransformRuns<1>(start, stride << done, length);
      }
    }
  }
}

// Transforms 2^`bits` contiguous amplitudes.
template <typename Real>
inline void Transform(Complex<Real>* tile, int bits) {
  if (bits < 3) return TransformRuns(tile, bits, 1, 1);
  // The lowest bits have runs shorter than a vector, so their sizes are given at compile time.
  for (int i = 0; i < 1 << bits; i += 8) TransformRuns<3>(tile + i, 1, 1);
  TransformRuns(tile, bits - 3, 8, 8);
}

}  // namespace ketstream::kernels::cpu
