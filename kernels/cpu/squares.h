// A row's sum of squares, with every value multiplied by `prescale`.
#pragma once

#include <array>
#include <numeric>

#include "kernels/math/norm.h"

namespace ketstream::kernels::cpu {

template <typename In>
double SumSquares(const In* values, int64_t count, double prescale) {
  // Separate sums let the compiler use vectors without reordering any addition.
  constexpr int kLanes = 16;
  double sum = 0;
  int64_t i = 0;
  if (count >= kLanes) {
    std::array<double, kLanes> sums = {};
    for (; i + kLanes <= count; i += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[lane] += Square(Widen(values[i + lane]) * prescale);
      }
    }
    sum = std::accumulate(sums.begin(), sums.end(), 0.0);
  }
  for (; i < count; ++i) sum += Square(Widen(values[i]) * prescale);
  return sum;
}

}  // namespace ketstream::kernels::cpu
