// The normalise family's arithmetic, shared by the CPU and CUDA kernels.
//
// A row's squares are summed as they are. Only if that sum overflows or underflows is it taken
// again, with every value multiplied by a power of two, which is exact.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/math/complex.h"
#include "kernels/math/families.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels {

template <typename Number>
KETSTREAM_INLINE double Widen(Number value) {
  return static_cast<double>(value);
}
template <typename Real>
KETSTREAM_INLINE Complex<double> Widen(Complex<Real> value) {
  return Cast<double>(value);
}

KETSTREAM_INLINE double Square(double value) { return value * value; }
KETSTREAM_INLINE double Square(Complex<double> value) {
  return value.re * value.re + value.im * value.im;
}

KETSTREAM_INLINE bool IsFinite(double value) {
  return std::fabs(value) <= std::numeric_limits<double>::max();
}
KETSTREAM_INLINE bool IsFinite(Complex<double> value) {
  return IsFinite(value.re) && IsFinite(value.im);
}

// The padding's share of a row's sum of squares.
KETSTREAM_INLINE double PadSquares(const Shape& shape, const Normalise& family, double prescale) {
  const int64_t count = shape.amplitudes() - shape.columns;
  return count == 0 ? 0 : static_cast<double>(count) * Square(family.pad * prescale);
}

// Above the lower bound, squares that underflowed are too small to have mattered.
KETSTREAM_INLINE bool IsAccurate(double squares) {
  return squares >= 0x1p-900 && IsFinite(squares);
}

// The prescale for the second sum. After it, only a row of zeros sums to zero, and only a row with
// a NaN or an infinity has a sum that is not finite.
KETSTREAM_INLINE double Prescale(double squares) { return squares < 1 ? 0x1p600 : 0x1p-600; }

// PennyLane's tolerance, which is 1e-5 for the norm.
KETSTREAM_INLINE bool IsUnit(double squares) { return std::fabs(squares - 1) <= 2.001e-5; }

// Reports a row that the family can't take, judged by its last sum of squares. Returns the sum
// whose root the row is to be divided by. Whoever took the sum reports the values that aren't
// finite.
template <typename Report>
KETSTREAM_INLINE double JudgeSquares(const Normalise& family, double squares, double prescale,
                                     int64_t row, Report report) {
  if (squares == 0) report(MakeFault(row, 0, FaultKind::kZeroNorm));
  if (!family.unit_rows || !IsFinite(squares)) return squares;
  if (prescale != 1 || !IsUnit(squares)) report(MakeFault(row, 0, FaultKind::kNotUnit));
  return 1;
}

// Divides one row's values by its norm.
class Divisor {
 public:
  KETSTREAM_INLINE Divisor(double squares, double prescale)
      : prescale_(prescale), norm_(std::sqrt(squares)), inverse_(1 / norm_) {}

  template <typename Real>
  KETSTREAM_INLINE Complex<Real> Apply(double value) const {
    return {Divide<Real>(value), 0};
  }
  template <typename Real>
  KETSTREAM_INLINE Complex<Real> Apply(Complex<double> value) const {
    return {Divide<Real>(value.re), Divide<Real>(value.im)};
  }

 private:
  template <typename Real>
  KETSTREAM_INLINE Real Divide(double value) const {
    const double scaled = value * prescale_;
    if constexpr (std::is_same_v<Real, float>) {
      return static_cast<float>(scaled * inverse_);
    } else {
#ifdef __CUDA_ARCH__
      // A GPU has no divider. One correction step rounds as a division does: 3/5 gives 0.6.
      const double estimate = scaled * inverse_;
      return fma(fma(-estimate, norm_, scaled), inverse_, estimate);
#else
      return scaled / norm_;
#endif
    }
  }

  double prescale_;
  double norm_;
  double inverse_;
};

}  // namespace ketstream::kernels
