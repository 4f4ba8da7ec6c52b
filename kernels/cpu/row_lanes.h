// Arithmetic on several rows at once, one in each lane of a vector. No lane reads another, so a
// row's bits depend neither on its neighbours nor on the vector's width.
#pragma once

#include <cstring>
#include <span>

#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::cpu::small {

// The template parameter Lanes is one of these.
using FourLanes = double __attribute__((vector_size(4 * sizeof(double))));
using EightLanes = double __attribute__((vector_size(8 * sizeof(double))));

template <typename Lanes>
inline constexpr int kLanes = sizeof(Lanes) / sizeof(double);

// Subtracting zero changes no bit.
template <typename Lanes>
Lanes Broadcast(double value) {
  return value - Lanes{};
}

// An array of [number][lane], at any alignment.
template <typename Lanes>
struct LaneArray {
  double* first;

  Lanes operator[](size_t number) const {
    Lanes lanes;
    std::memcpy(&lanes, first + number * kLanes<Lanes>, sizeof(lanes));
    return lanes;
  }
  void Set(size_t number, Lanes lanes) const {
    std::memcpy(first + number * kLanes<Lanes>, &lanes, sizeof(lanes));
  }
  void Add(size_t number, Lanes lanes) const { Set(number, (*this)[number] + lanes); }
  LaneArray From(size_t number) const { return {first + number * kLanes<Lanes>}; }
  circuit::Strided OfLane(int lane) const { return {first + lane, kLanes<Lanes>}; }
};

template <typename Lanes>
double SumOfLanes(Lanes lanes) {
  if constexpr (kLanes<Lanes> == 8) {
    return SumOfLanes<FourLanes>(__builtin_shufflevector(lanes, lanes, 0, 1, 2, 3) +
                                 __builtin_shufflevector(lanes, lanes, 4, 5, 6, 7));
  } else {
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
  }
}

// Adding this rounds a number of moderate size to an integer, which is then in the lowest bits.
inline constexpr double kRounder = 0x1.8p52;

// Reduces the angles that are too large for a product with 1/(2 pi) to be accurate.
[[gnu::noinline]] inline void ReduceLargeAngles(std::span<double> radians) {
  for (double& each : radians) each = std::fabs(each) > 256 ? circuit::WithinHalfATurn(each) : each;
}

// An angle in quarter turns, from -2 to 2. It keeps the accuracy of a sine however large it is.
template <typename Lanes>
Lanes QuarterTurns(Lanes radians) {
  if (SumOfLanes(radians * radians) > 256 * 256) [[unlikely]] {
    std::array<double, kLanes<Lanes>> each = {};
    LaneArray<Lanes>{each.data()}.Set(0, radians);
    ReduceLargeAngles(each);
    radians = LaneArray<Lanes>{each.data()}[0];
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
template <typename Lanes>
Complex<Lanes> PhasorOf(Lanes quarter_turns) {
  using Bits = decltype(quarter_turns < 0);
  const Lanes rounded = quarter_turns + kRounder;
  const auto nearest = __builtin_bit_cast(Bits, rounded);
  const Lanes rest = (quarter_turns - (rounded - kRounder)) * (std::numbers::pi / 2);
  const Lanes square = rest * rest;
  Lanes sine = {};
  auto cosine = Broadcast<Lanes>(kInverseFactorials[16]);
#pragma GCC unroll 8
  for (int power = 14; power >= 0; power -= 2) {
    sine = kInverseFactorials[power + 1] - square * sine;
    cosine = kInverseFactorials[power] - square * cosine;
  }
  const auto sine_bits = __builtin_bit_cast(Bits, rest * sine);
  const auto cosine_bits = __builtin_bit_cast(Bits, cosine);
  // An odd quarter turn swaps the two, and each is negated in half of the circle.
  const Bits swap = (sine_bits ^ cosine_bits) & -(nearest & 1);
  return {__builtin_bit_cast(Lanes, cosine_bits ^ swap ^ ((nearest + 1) & 2) << 62),
          __builtin_bit_cast(Lanes, sine_bits ^ swap ^ (nearest & 2) << 62)};
}

}  // namespace ketstream::kernels::cpu::small
