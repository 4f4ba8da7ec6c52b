// Arithmetic on four rows at once, one in each lane of a vector. No lane reads another, so a row's
// bits don't depend on its neighbours.
#pragma once

#include <cstring>

#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::cpu::small {

inline constexpr int kLanes = 4;
using Lanes = double __attribute__((vector_size(kLanes * sizeof(double))));
using LaneBits = uint64_t __attribute__((vector_size(sizeof(Lanes))));
using Amplitude = Complex<Lanes>;
// A matrix on one qubit, row-major.
using LaneMatrix = std::array<Amplitude, 4>;

inline Lanes Broadcast(double value) { return Lanes{value, value, value, value}; }
inline Amplitude Broadcast(Complex<double> value) {
  return {Broadcast(value.re), Broadcast(value.im)};
}

inline Amplitude Conjugate(const Amplitude& a) { return {a.re, -a.im}; }
inline Amplitude TimesI(const Amplitude& a) { return {-a.im, a.re}; }
// Re <a|b>, and Re <a|ib>.
inline Lanes Dot(const Amplitude& a, const Amplitude& b) { return a.re * b.re + a.im * b.im; }
inline Lanes Cross(const Amplitude& a, const Amplitude& b) { return a.im * b.re - a.re * b.im; }

// An array of [number][lane], at any alignment.
struct LaneArray {
  double* first;

  Lanes operator[](size_t number) const {
    Lanes lanes;
    std::memcpy(&lanes, first + number * kLanes, sizeof(lanes));
    return lanes;
  }
  void Set(size_t number, Lanes lanes) const {
    std::memcpy(first + number * kLanes, &lanes, sizeof(lanes));
  }
  void Add(size_t number, Lanes lanes) const { Set(number, (*this)[number] + lanes); }
  circuit::Strided OfLane(int lane) const { return {first + lane, kLanes}; }
};

// Adding this rounds a number of moderate size to an integer, which is then in the lowest bits.
inline constexpr double kRounder = 0x1.8p52;

// An angle in quarter turns, from -2 to 2. It keeps the accuracy of a sine however large it is.
inline Lanes QuarterTurns(Lanes radians) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (std::fabs(radians[lane]) > 256) [[unlikely]]
      radians[lane] = circuit::WithinHalfATurn(radians[lane]);
  }
  const Lanes turns = radians * (std::numbers::inv_pi / 2);
  return (turns - ((turns + kRounder) - kRounder)) * 4;
}

inline constexpr std::array<double, 17> kInverseFactorials = [] {
  std::array<double, 17> all = {};
  for (int n = 0; n < std::ssize(all); ++n) all.at(n) = 1 / internal::Factorial(n);
  return all;
}();

// exp(i pi/2 quarter_turns), as kernels::Phasor computes it.
inline Amplitude PhasorOf(Lanes quarter_turns) {
  const Lanes rounded = quarter_turns + kRounder;
  const auto nearest = __builtin_bit_cast(LaneBits, rounded);
  const Lanes rest = (quarter_turns - (rounded - kRounder)) * (std::numbers::pi / 2);
  const Lanes square = rest * rest;
  Lanes sine = {};
  Lanes cosine = Broadcast(kInverseFactorials[16]);
#pragma GCC unroll 8
  for (int power = 14; power >= 0; power -= 2) {
    sine = kInverseFactorials[power + 1] - square * sine;
    cosine = kInverseFactorials[power] - square * cosine;
  }
  const auto sine_bits = __builtin_bit_cast(LaneBits, rest * sine);
  const auto cosine_bits = __builtin_bit_cast(LaneBits, cosine);
  // An odd quarter turn swaps the two, and each is negated in half of the circle.
  const LaneBits swap = (sine_bits ^ cosine_bits) & -(nearest & 1U);
  return {__builtin_bit_cast(Lanes, cosine_bits ^ swap ^ ((nearest + 1) >> 1U << 63U)),
          __builtin_bit_cast(Lanes, sine_bits ^ swap ^ (nearest >> 1U << 63U))};
}

}  // namespace ketstream::kernels::cpu::small
