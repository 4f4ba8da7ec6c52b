// Measures and applies Pauli strings, 16 amplitudes at a time, for host and device code.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/compiler/code.h"

namespace ketstream::kernels {

// A Pauli string in symplectic form. (P psi)[k] is psi[k ^ flips], times the coefficient, times i
// if `imaginary`, and negated if k & signs has odd parity.
struct PauliTerm {
  double coefficient;
  uint32_t flips;
  uint32_t signs;
  // The number of the observable that the term belongs to.
  uint32_t observable;
  bool imaginary;

  // Whether two terms differ only in their signs, and so can share one reading of the state.
  constexpr bool MovesAs(const PauliTerm& other) const {
    return flips == other.flips && imaginary == other.imaginary;
  }
};

// One thread's share of a state: 16 amplitudes. As in a circuit's pass, 256 shares make a tile, and
// neighbouring shares have neighbouring amplitudes.
template <typename Real>
class PauliShare {
 public:
  static constexpr int kSize = circuit::kRegisterAmplitudes;

  // `number` is the share's within `state`, which is one row's.
  KETSTREAM_INLINE PauliShare(const Complex<Real>* state, int qubits, uint32_t number)
      : state_(state),
        shift_(std::min(circuit::PaddedQubits(qubits), +circuit::kTileBits) -
               circuit::kRegisterQubits),
        first_((number >> shift_ << shift_ << circuit::kRegisterQubits) | number % (1U << shift_)),
        size_(1 << std::min(qubits, +circuit::kRegisterQubits)) {}

  // Calls `add(observable, sum)` with the share's contribution to each expectation.
  template <typename Add>
  KETSTREAM_INLINE void Measure(const PauliTerm* terms, int count, Add add) const {
    std::array<Complex<Real>, kSize> own;
    ForEach([&](int k, uint32_t index) { own[k] = state_[index]; });
    ForEach([&](int k, uint32_t /*index*/) { own[k] = k < size_ ? own[k] : Complex<Real>{}; });
    std::array<Real, kSize> products = {};
    double sum = 0;
    for (int t = 0; t < count; ++t) {
      const PauliTerm term = terms[t];
      if (t == 0 || !term.MovesAs(terms[t - 1])) {
        ForMoved(term, [&](int k, Complex<Real> moved) {
          products[k] = own[k].re * moved.re + own[k].im * moved.im;
        });
      }
      std::array<Real, kSize> sums = products;
      KETSTREAM_UNROLL_ON_GPU
      for (int bit = circuit::kRegisterQubits - 1; bit >= 0; --bit) {
        KETSTREAM_UNROLL_ON_GPU
        for (int k = 0; k < kSize / 2; ++k) {
          if (k >> bit == 0) sums[k] += SignOf(term, bit) * sums[k + (1 << bit)];
        }
      }
      sum += OwnCoefficient(term) * sums[0];
      if (t + 1 < count && terms[t + 1].observable == term.observable) continue;
      add(term.observable, sum);
      sum = 0;
    }
  }

  // Sets the share's amplitudes of `out` to the sum of the terms applied to the state or, if
  // `adds`, adds that. Each term is multiplied by its observable's entry of `weights`, and by
  // `scale`.
  KETSTREAM_INLINE void Apply(const PauliTerm* terms, int count, const Real* weights, double scale,
                              bool adds, Complex<Real>* out) const {
    std::array<Complex<Real>, kSize> sums = {};
    if (adds) ForEach([&](int k, uint32_t index) { sums[k] = out[index]; });
    std::array<Real, kSize> factors = {};
    for (int t = 0; t < count; ++t) {
      const PauliTerm term = terms[t];
      std::array<Real, kSize> own = {
          static_cast<Real>(OwnCoefficient(term) * weights[term.observable] * scale)};
      KETSTREAM_UNROLL_ON_GPU
      for (int bit = 0; bit < circuit::kRegisterQubits; ++bit) {
        KETSTREAM_UNROLL_ON_GPU
        for (int k = 0; k < kSize / 2; ++k) {
          if (k >> bit == 0) own[k + (1 << bit)] = SignOf(term, bit) * own[k];
        }
      }
      ForEach([&](int k, uint32_t /*index*/) { factors[k] += own[k]; });
      if (t + 1 < count && term.MovesAs(terms[t + 1])) continue;
      ForMoved(term, [&](int k, Complex<Real> moved) { sums[k] = sums[k] + moved * factors[k]; });
      factors = {};
    }
    ForEach([&](int k, uint32_t index) {
      if (k < size_) out[index] = sums[k];
    });
  }

 private:
  // A state of fewer than 16 amplitudes is visited several times over. On a GPU, loads under a
  // condition would wait for each other.
  template <typename Visit>
  KETSTREAM_INLINE void ForEach(Visit visit) const {
    KETSTREAM_UNROLL_ON_GPU
    for (int k = 0; k < kSize; ++k) visit(k, first_ | (k & (size_ - 1)) << shift_);
  }

  // Visits the amplitudes that a term moves to the share, without its coefficient and signs.
  template <typename Visit>
  KETSTREAM_INLINE void ForMoved(const PauliTerm& term, Visit visit) const {
    if (!term.imaginary)
      return ForEach([&](int k, uint32_t index) { visit(k, state_[index ^ term.flips]); });
    ForEach([&](int k, uint32_t index) {
      const Complex<Real> other = state_[index ^ term.flips];
      visit(k, Complex<Real>{-other.im, other.re});
    });
  }

  KETSTREAM_INLINE Real SignOf(const PauliTerm& term, int bit) const {
    return (term.signs >> (shift_ + bit) & 1U) != 0 ? -1 : 1;
  }
  KETSTREAM_INLINE double OwnCoefficient(const PauliTerm& term) const {
    return circuit::IsOdd(first_ & term.signs) ? -term.coefficient : term.coefficient;
  }

  const Complex<Real>* state_;
  int shift_;
  uint32_t first_;
  int size_;
};

}  // namespace ketstream::kernels
