// Angles as fixed-point fractions of a turn. Their sums are exact and wrap around by themselves,
// so a phase of hundreds of terms loses nothing and has the same bits in any order of addition.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <type_traits>

#include "kernels/math/complex.h"

namespace ketstream::kernels {

// One step is 1.5e-9 radians for float and 3.4e-19 for double: well below either's rounding.
template <typename Real>
using Turns = std::conditional_t<std::is_same_v<Real, float>, uint32_t, uint64_t>;

template <typename Real>
KETSTREAM_INLINE Turns<Real> ToTurns(double radians) {
  const double turns = radians * (std::numbers::inv_pi / 2);
  const double fraction = turns - std::rint(turns);
  // Half a turn times 2^64 would not fit the signed type, hence the separate doubling.
  const uint64_t steps = static_cast<uint64_t>(static_cast<int64_t>(fraction * 0x1p63)) * 2;
  if constexpr (std::is_same_v<Real, float>) {
    return static_cast<uint32_t>((steps + (uint64_t{1} << 31U)) >> 32U);
  } else {
    return steps;
  }
}

namespace internal {

constexpr double Factorial(int n) {
  double product = 1;
  for (int i = 2; i <= n; ++i) product *= i;
  return product;
}

// 1/first! - square/(first + 2)! + ..., up to the term in 1/last!.
template <int kFirst, int kLast, typename Real>
KETSTREAM_INLINE Real Series(Real square) {
  constexpr auto kCoefficient = static_cast<Real>(1 / Factorial(kFirst));
  if constexpr (kFirst == kLast) {
    return kCoefficient;
  } else {
    return kCoefficient - square * Series<kFirst + 2, kLast>(square);
  }
}

}  // namespace internal

// exp(2 pi i angle), without branches or tables, so that a loop over it can be vectorised.
template <typename Real>
KETSTREAM_INLINE Complex<Real> Phasor(Turns<Real> angle) {
  constexpr unsigned kBits = 8 * sizeof(angle);
  constexpr bool kSingle = std::is_same_v<Real, float>;
  // The top two bits of `shifted` are the nearest quarter turn. `rest` is within pi/4 of it.
  const Turns<Real> shifted = angle + (Turns<Real>{1} << (kBits - 3));
  Real rest;
  if constexpr (kSingle) {
    rest = static_cast<float>(static_cast<int32_t>(angle << 2U)) *
           static_cast<float>(std::numbers::pi * 0x1p-33);
  } else {
    // Only AVX-512 converts 64-bit integers, so the bits become a mantissa in [1, 2) instead.
    const auto mantissa = std::bit_cast<double>(shifted << 2U >> 12U | uint64_t{0x3FF} << 52U);
    rest = (mantissa - 1.5) * (std::numbers::pi / 2);
  }
  // At pi/4, the first term left out is below half a unit in the last place.
  const Real sine = rest * internal::Series<1, kSingle ? 9 : 15>(rest * rest);
  const Real cosine = internal::Series<0, kSingle ? 10 : 16>(rest * rest);

  constexpr Turns<Real> kHalf = Turns<Real>{1} << (kBits - 1);
  const bool swapped = (shifted & kHalf / 2) != 0;
  const auto with_sign = [](Real value, Turns<Real> sign) {
    return std::bit_cast<Real>(std::bit_cast<Turns<Real>>(value) ^ (sign & kHalf));
  };
  return {with_sign(swapped ? sine : cosine, shifted + kHalf / 2),
          with_sign(swapped ? cosine : sine, shifted)};
}

}  // namespace ketstream::kernels
