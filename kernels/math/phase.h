// The layered family's arithmetic, shared by the CPU and CUDA kernels.
//
// A row becomes a symmetric matrix of terms, by bit of the state's index: s_k / 4 on the diagonal
// and w_jk / 4 off it. They are quarters because a centred phase needs them, and an angle that has
// wrapped around can be multiplied but not divided.
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/math/families.h"
#include "kernels/math/fault_code.h"
#include "kernels/math/norm.h"
#include "kernels/math/turns.h"

namespace ketstream::kernels {

// Below this, not even the sum of all of a row's terms overflows a double.
inline constexpr double kMaxPhaseTerm = 1e305;

// One entry of the matrix, for n qubits. `report` is called with a Fault for a bad value.
template <typename Real, typename Report>
KETSTREAM_INLINE Turns<Real> TermOf(int n, int64_t columns, const Layered& family, RealInput input,
                                    int64_t row, int bit_a, int bit_b, Report report) {
  const int j = family.qubit0_is_high ? n - 1 - std::max(bit_a, bit_b) : std::min(bit_a, bit_b);
  const int k = j + std::abs(bit_a - bit_b);
  const int64_t start = row * columns;

  const bool has_column = j == k || family.coupling == Layered::Coupling::kColumns;
  int column = has_column && j != k ? n + PairIndex(j, k, n) : j;
  double value = input[start + column];
  double angle = family.scale * value;
  if (!has_column) {
    const int count = family.pair_counts[PairIndex(j, k, n)];
    if (count == 0) return 0;
    const double other = input[start + k];
    angle = family.scale * ((family.shift - value) * (family.shift - other)) * count;
    // An error names the larger of the two.
    if (!(std::fabs(other) <= std::fabs(value)) && IsFinite(value)) {
      column = k;
      value = other;
    }
  }
  if (!(std::fabs(angle) < kMaxPhaseTerm)) {
    report(MakeFault(row, column,
                     IsFinite(value) ? FaultKind::kPhaseOverflow : FaultKind::kNotFinite));
    return 0;
  }
  return ToTurns<Real>(angle / 4);
}

// An entry off the diagonal, times this, is the coefficient of b_j b_k. (a xor b = a + b - 2ab.)
template <typename Angle>
KETSTREAM_INLINE Angle QuadraticScale(const Layered& family) {
  return family.coupling == Layered::Coupling::kColumns ? Angle{4} : Angle{0} - 8;
}

// The phase within a tile, in which some of the index's bits are fixed, is
//   (sum of every bit's `constant`) + (sum of `linear` over the free bits that are set)
//   + the quadratic part in the free bits.
template <typename Angle>
struct BitPhase {
  Angle constant;
  Angle linear;
};

// `terms` is the matrix's row for `bit`. The bits from `tile_bits` up are fixed, to those of
// `piece`.
template <typename Angle>
KETSTREAM_INLINE BitPhase<Angle> PhaseOfBit(const Layered& family, const Angle* terms, int qubits,
                                            int bit, int tile_bits, uint32_t piece) {
  Angle all = 0;
  Angle fixed = 0;
  for (int other = 0; other < tile_bits; ++other) all += terms[other];
  for (int other = tile_bits; other < qubits; ++other) {
    const Angle term = terms[other];
    all += term;
    fixed += (piece >> (other - tile_bits) & 1U) != 0 ? term : 0;
  }
  const bool is_xor = family.coupling == Layered::Coupling::kProduct;
  const Angle linear = 4 * (is_xor ? all : terms[bit]);
  // A pair's part of the constant is shared equally between its two bits.
  Angle constant = family.centred ? Angle{0} - all - terms[bit] : Angle{0};
  if (bit >= tile_bits && (piece >> (bit - tile_bits) & 1U) != 0) {
    constant += linear + (is_xor ? Angle{0} - 4 : Angle{2}) * (fixed - terms[bit]);
  }
  return {.constant = constant, .linear = linear + QuadraticScale<Angle>(family) * fixed};
}

// Kernels leave the Hadamards unscaled, and multiply each D by this instead.
inline double LayerScale(const Layered& family, int qubits) {
  const double hadamards = family.reps + (family.final_hadamard ? 1 : 0);
  return std::exp2(-0.5 * qubits * hadamards / family.reps);
}

}  // namespace ketstream::kernels
