// The product family's arithmetic, shared by the CPU and CUDA kernels.
// `report` is called with a Fault for each bad value that is read.
#pragma once

#include <cmath>
#include <numbers>

#include "kernels/math/families.h"
#include "kernels/math/fault_code.h"
#include "kernels/math/norm.h"

namespace ketstream::kernels {

// One qubit's amplitudes of |0> and |1>.
template <typename Real>
using Qubit = std::array<Complex<Real>, 2>;

KETSTREAM_INLINE Qubit<double> PhaseLayers(const Product& family, Complex<double> phase) {
  constexpr double kRootHalf = std::numbers::sqrt2 / 2;
  Complex<double> zero = {kRootHalf, 0};
  Complex<double> one = phase * kRootHalf;
  for (int rep = 1; rep < family.reps; ++rep) {
    const Complex<double> difference = (zero - one) * kRootHalf;
    zero = (zero + one) * kRootHalf;
    one = difference * phase;
  }
  if (family.final_hadamard) return {(zero + one) * kRootHalf, (zero - one) * kRootHalf};
  return {zero, one};
}

// The factor that belongs to one bit of the state's index.
template <typename Real, typename Report>
KETSTREAM_INLINE Qubit<Real> FactorOf(const Shape& shape, const Product& family, RealInput input,
                                      int64_t row, int bit, Report report) {
  const int column = family.qubit0_is_high ? shape.qubits - 1 - bit : bit;
  if (column >= shape.columns) return {{{1, 0}, {0, 0}}};
  const double value = input[row * shape.columns + column];
  const double angle = value * family.scale;
  if (!IsFinite(angle)) {
    report(MakeFault(row, column,
                     IsFinite(value) ? FaultKind::kPhaseOverflow : FaultKind::kNotFinite));
  }
  double sine = 0;
  double cosine = 0;
  sincos(angle, &sine, &cosine);
  Qubit<double> factor = {};
  switch (family.factor) {
    case Product::Factor::kRotateX:
      factor = {{{cosine, 0}, {0, -sine}}};
      break;
    case Product::Factor::kRotateY:
      factor = {{{cosine, 0}, {sine, 0}}};
      break;
    case Product::Factor::kRotateZ:
      factor = {{{cosine, -sine}, {0, 0}}};
      break;
    case Product::Factor::kPhase:
      factor = PhaseLayers(family, {cosine, sine});
      break;
  }
  return {Cast<Real>(factor[0]), Cast<Real>(factor[1])};
}

// One column's bits of the index of a basis state's one amplitude. They are within the state even
// for a bad value, or one that a client rewrites meanwhile.
template <typename Report>
KETSTREAM_INLINE int BasisBits(const Shape& shape, const Basis& family, RealInput input,
                               int64_t row, int column, Report report) {
  const int end = family.from_bits ? 2 : 1 << shape.qubits;
  const double value = input[row * shape.columns + column];
  if (value >= 0 && value < end && value == std::rint(value)) {
    return (static_cast<int>(value) & (end - 1)) << (shape.columns - 1 - column);
  }
  const FaultKind kind = family.from_bits ? FaultKind::kBadBit : FaultKind::kBadIndex;
  report(MakeFault(row, column, IsFinite(value) ? kind : FaultKind::kNotFinite));
  return 0;
}

}  // namespace ketstream::kernels
