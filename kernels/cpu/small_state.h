// The states of four rows of a small circuit, and what gates and observables do to them.
#pragma once

#include <span>

#include "kernels/backend/paulis.h"
#include "kernels/compiler/primitive.h"
#include "kernels/cpu/row_lanes.h"

namespace ketstream::kernels::cpu::small {

// Re <lambda|iP|psi> on one qubit, for the identity and for X, Y and Z.
struct Probes {
  Lanes identity;
  std::array<Lanes, 3> paulis;
};

struct State {
  Amplitude* amplitudes;
  uint32_t size;

  Amplitude& operator[](uint32_t index) const { return amplitudes[index]; }

  // Calls `visit(zero, one)` with the indices of each pair of amplitudes that differ only in the
  // target, and that meet the controls.
  template <typename Visit>
  void ForPairs(uint32_t target, circuit::Controls controls, Visit visit) const {
    const uint32_t others = (size - 1) & ~(target | controls.mask);
    uint32_t some = 0;
    do {
      visit(some | controls.values, some | controls.values | target);
      some = (some - others) & others;
    } while (some != 0);
  }

  // The matrix is taken by value, so that no store to the state makes it be read again.
  void Apply(LaneMatrix m, uint32_t target, circuit::Controls controls) const {
    ForPairs(target, controls, [&, a = amplitudes](uint32_t zero, uint32_t one) {
      const Amplitude upper = a[zero];
      const Amplitude lower = a[one];
      a[zero] = m[0] * upper + m[1] * lower;
      a[one] = m[2] * upper + m[3] * lower;
    });
  }

  void Flip(uint32_t target, circuit::Controls controls) const {
    ForPairs(target, controls, [a = amplitudes](uint32_t zero, uint32_t one) {
      const Lanes re = a[zero].re;
      const Lanes im = a[zero].im;
      a[zero] = {a[one].re, a[one].im};
      a[one] = {re, im};
    });
  }

  // Multiplies by `phasor` where the qubits of `mask` have even parity, and else by its conjugate.
  void ApplyGadget(const Amplitude& phasor, uint32_t mask) const {
    const Lanes cosine = phasor.re;
    const std::array<Amplitude, 2> by_parity = {phasor, Conjugate(phasor)};
    for (uint32_t i = 0; i < size; ++i)
      amplitudes[i] = amplitudes[i] * Amplitude{cosine, by_parity[std::popcount(i & mask) % 2].im};
  }

  // This state is psi.
  Probes Probe(State lambda, uint32_t target, circuit::Controls controls) const {
    Lanes zeros = {};
    Lanes ones = {};
    Lanes x = {};
    Lanes y = {};
    ForPairs(target, controls, [&](uint32_t zero, uint32_t one) {
      zeros += Cross(lambda[zero], amplitudes[zero]);
      ones += Cross(lambda[one], amplitudes[one]);
      x += Cross(lambda[zero], amplitudes[one]) + Cross(lambda[one], amplitudes[zero]);
      y += Dot(lambda[zero], amplitudes[one]) - Dot(lambda[one], amplitudes[zero]);
    });
    return {zeros + ones, {x, y, zeros - ones}};
  }

  // Re <lambda|i Z...Z|psi>. `spare` has room for a number for each amplitude.
  Lanes ProbeGadget(State lambda, uint32_t mask, LaneArray spare) const {
    return SignedSum([&](uint32_t i) { return Cross(lambda[i], amplitudes[i]); }, mask, spare);
  }

  // Calls `add(observable, sum)` with each observable's expectation. `spare` has room for two
  // numbers for each amplitude.
  template <typename Add>
  void Measure(std::span<const PauliTerm> terms, LaneArray spare, Add add) const {
    const LaneArray products = {spare.first + size_t{size} * kLanes};
    Lanes sum = {};
    for (size_t t = 0; t < terms.size(); ++t) {
      const PauliTerm term = terms[t];
      if (t == 0 || !term.MovesAs(terms[t - 1])) {
        for (uint32_t i = 0; i < size; ++i) products.Set(i, Dot(amplitudes[i], Moved(term, i)));
      }
      sum +=
          term.coefficient * SignedSum([&](uint32_t i) { return products[i]; }, term.signs, spare);
      if (t + 1 < terms.size() && terms[t + 1].observable == term.observable) continue;
      add(term.observable, sum);
      sum = Lanes{};
    }
  }

  // Sets `out` to the sum of the terms applied to this state, each times `weight(observable)`.
  // `spare` has room for a number for each amplitude.
  template <typename Weight>
  void Observe(std::span<const PauliTerm> terms, Weight weight, LaneArray spare, State out) const {
    std::fill_n(out.amplitudes, size, Amplitude{});
    for (size_t t = 0; t < terms.size(); ++t) {
      const PauliTerm term = terms[t];
      if (t == 0 || !term.MovesAs(terms[t - 1])) std::fill_n(spare.first, size * kLanes, 0);
      const Lanes own = term.coefficient * weight(term.observable);
      const Amplitude both = {own, -own};
      for (uint32_t i = 0; i < size; ++i)
        spare.Add(i, circuit::IsOdd(i & term.signs) ? both.im : both.re);
      if (t + 1 < terms.size() && term.MovesAs(terms[t + 1])) continue;
      for (uint32_t i = 0; i < size; ++i) out[i] = out[i] + Moved(term, i) * spare[i];
    }
  }

 private:
  Amplitude Moved(const PauliTerm& term, uint32_t index) const {
    const Amplitude& other = amplitudes[index ^ term.flips];
    return term.imaginary ? TimesI(other) : other;
  }

  // The sum of `summand(i)` over all amplitudes, negated where i & signs has odd parity. It adds
  // the upper half to the lower until one number is left, so no addition waits for the last.
  template <typename Summand>
  Lanes SignedSum(Summand summand, uint32_t signs, LaneArray spare) const {
    const auto fold = [&](auto read, uint32_t half) {
      const double sign = (signs & half) != 0 ? -1 : 1;
      for (uint32_t i = 0; i < half; ++i) spare.Set(i, read(i) + sign * read(i + half));
    };
    fold(summand, size / 2);
    for (uint32_t half = size / 4; half > 0; half /= 2)
      fold([&](uint32_t i) { return spare[i]; }, half);
    return spare[0];
  }
};

}  // namespace ketstream::kernels::cpu::small
