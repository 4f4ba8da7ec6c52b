// Exact inner products from products of bytes, for host and device code. The method is that of
// Ozaki, Uchino and Imamura, "Ozaki Scheme II" (arXiv:2504.08009).
//
// Unit vectors are scaled and rounded to integers. Their inner product is taken modulo a few
// numbers below 256, which tensor cores do in int8, and the Chinese remainder theorem puts it
// together. Each modulus has a j whose square is -1. So a + ib stands as the two residues a + jb
// and a - jb, its two *sides*, and a complex product takes two real ones.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "kernels/math/complex.h"

namespace ketstream::kernels {

// No two have a common factor, and each prime factor is 1 modulo 4.
inline constexpr std::array<int, 14> kModuli = {241, 233, 229, 221, 205, 197, 193,
                                                181, 173, 157, 149, 137, 113, 109};

// So many products of residues add up within 32 bits.
inline constexpr int64_t kMostResiduesInSum = 1 << 17;

// The fewest moduli with which no rounding of two vectors of `reals` numbers can change the square
// of their inner product by more than `error`. Zero if there are too few.
int ModuliFor(int64_t reals, double error);

// The constants for some number of moduli.
struct Residues {
  static constexpr int kLimbBits = 18;
  static constexpr int kFineBits = 24;
  // The moduli's product, over the square of the scale. It is more than twice any inner product.
  static constexpr double kRange = 2.25;

  // A scaled value in three pieces, of which the last has its sign.
  using Limbs = std::array<int32_t, 3>;

  // A number modulo 1, with 64 + kFineBits bits.
  struct Fraction {
    uint64_t coarse;
    int64_t fine;

    KETSTREAM_INLINE uint64_t Times(int64_t count) const {
      return coarse * static_cast<uint64_t>(count) +
             static_cast<uint64_t>(fine * count >> kFineBits);
    }
  };

  struct Modulus {
    int32_t value;
    // 2^38 over the value, rounded up.
    uint32_t reciprocal;
    // Half the modulus, rounded down, plus enough multiples of it to make any sum of limbs
    // positive.
    int32_t bias;
    // What each limb stands for in a real part, and in an imaginary one.
    Limbs of_real;
    Limbs of_imaginary;
    // What one more in the sum of the two products adds to the real part, and one more in their
    // difference to the imaginary part, as fractions of the range.
    Fraction real;
    Fraction imaginary;

    // a + jb for a `sign` of 1, and a - jb for -1.
    KETSTREAM_INLINE int8_t ResidueOf(const Limbs& a, const Limbs& b, int sign) const {
      const auto sum = static_cast<uint32_t>(
          bias + a[0] + a[1] * of_real[1] + a[2] * of_real[2] +
          sign * (b[0] * of_imaginary[0] + b[1] * of_imaginary[1] + b[2] * of_imaginary[2]));
      const auto quotient = static_cast<uint32_t>(uint64_t{sum} * reciprocal >> 32U) >> 6U;
      return static_cast<int8_t>(sum - quotient * value - value / 2);
    }
  };

  // The constants for 1 to 14 moduli, which are never freed.
  static const Residues& For(int count);

  KETSTREAM_INLINE Limbs LimbsOf(double value) const {
    const int64_t whole = std::llrint(value * scale);
    constexpr int64_t kMask = (1 << kLimbBits) - 1;
    return {static_cast<int32_t>(whole & kMask), static_cast<int32_t>(whole >> kLimbBits & kMask),
            static_cast<int32_t>(whole >> 2 * kLimbBits)};
  }

  // `sum(k, side)` is, for modulus k, the inner product of one vector's residues of that side with
  // the other's of the other side. For real vectors the two sides are the same.
  template <typename Sum>
  KETSTREAM_INLINE Complex<double> InnerProduct(Sum sum) const {
    uint64_t re = 0;
    uint64_t im = 0;
    for (int k = 0; k < count; ++k) {
      const int64_t u = sum(k, 0);
      const int64_t v = sum(k, 1);
      re += moduli[k].real.Times(u + v);
      im += moduli[k].imaginary.Times(u - v);
    }
    constexpr double kUnit = kRange * 0x1p-64;
    return {static_cast<double>(static_cast<int64_t>(re)) * kUnit,
            static_cast<double>(static_cast<int64_t>(im)) * kUnit};
  }

  int count;
  double scale;
  std::array<Modulus, kModuli.size()> moduli;
};

}  // namespace ketstream::kernels
