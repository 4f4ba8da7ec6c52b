// The states of a few rows of a small circuit, and what sweeps and observables do to them.
#pragma once

#include <span>

#include "kernels/backend/paulis.h"
#include "kernels/backend/small_gates.h"
#include "kernels/cpu/row_lanes.h"

namespace ketstream::kernels::cpu::small {

template <typename Lanes>
struct State {
  using Amplitude = Complex<Lanes>;
  using Matrix = circuit::SmallMatrix<Lanes>;
  using Probes = circuit::SmallProbes<Lanes>;

  Amplitude* amplitudes;
  uint32_t size;

  Amplitude& operator[](uint32_t address) const { return amplitudes[address]; }

  // The matrices are taken by value, so that no store to the state makes them be read again.
  template <size_t kCount>
  void Apply(const circuit::SmallSweep& sweep, std::array<Matrix, kCount> matrices) const {
    ForGroups<kCount>(sweep, [&, a = amplitudes](const std::array<uint32_t, 1 << kCount>& at) {
      if constexpr (kCount == 1) {
        Amplitude a0 = Copy(a[at[0]]);
        Amplitude a1 = Copy(a[at[1]]);
        matrices[0].Apply(a0, a1);
        a[at[0]] = Copy(a0);
        a[at[1]] = Copy(a1);
      } else {
        Amplitude a0 = Copy(a[at[0]]);
        Amplitude a1 = Copy(a[at[1]]);
        Amplitude a2 = Copy(a[at[2]]);
        Amplitude a3 = Copy(a[at[3]]);
        matrices[0].Apply(a0, a1);
        matrices[0].Apply(a2, a3);
        matrices[1].Apply(a0, a2);
        matrices[1].Apply(a1, a3);
        a[at[0]] = Copy(a0);
        a[at[1]] = Copy(a1);
        a[at[2]] = Copy(a2);
        a[at[3]] = Copy(a3);
      }
    });
  }

  // This state is psi.
  template <size_t kCount>
  std::array<Probes, kCount> Probe(const circuit::SmallSweep& sweep, State lambda) const {
    Probes first;
    Probes second;  // NOLINT(misc-const-correctness): two matrices add to it.
    ForGroups<kCount>(sweep, [&](const std::array<uint32_t, 1 << kCount>& at) {
      const auto add = [&](Probes& to, uint32_t zero, uint32_t one) {
        to.Add(lambda[zero], lambda[one], amplitudes[zero], amplitudes[one]);
      };
      add(first, at[0], at[1]);
      if constexpr (kCount == 2) {
        add(first, at[2], at[3]);
        add(second, at[0], at[2]);
        add(second, at[1], at[3]);
      }
    });
    if constexpr (kCount == 1) {
      return {first};
    } else {
      return {first, second};
    }
  }

  // Multiplies by `phasor` where an address has even parity under `mask`, and else by its
  // conjugate.
  void ApplyGadget(const Amplitude& phasor, uint32_t mask) const {
    const Lanes cosine = phasor.re;
    const std::array<Amplitude, 2> by_parity = {Copy(phasor), circuit::Conjugate(phasor)};
    for (uint32_t i = 0; i < size; ++i)
      amplitudes[i] = amplitudes[i] * Amplitude{cosine, by_parity[std::popcount(i & mask) % 2].im};
  }

  // Calls `add(observable, sum)` with each observable's expectation. `spare` has room for two
  // numbers for each amplitude.
  template <typename Add>
  void Measure(std::span<const PauliTerm> terms, LaneArray<Lanes> spare, Add add) const {
    Lanes sum = {};
    for (size_t t = 0; t < terms.size(); ++t) {
      const PauliTerm term = terms[t];
      if (t == 0 || !term.MovesAs(terms[t - 1])) {
        for (uint32_t i = 0; i < size; ++i)
          spare.Set(i, circuit::Dot(amplitudes[i], Moved(term, i)));
      }
      sum += term.coefficient * SignedSum(circuit::FinalMask(term.signs), spare);
      if (t + 1 < terms.size() && terms[t + 1].observable == term.observable) continue;
      add(term.observable, sum);
      sum = Lanes{};
    }
  }

  // Sets `out` to the sum of the terms applied to this state, each times `weight(observable)`.
  // `spare` has room for a number for each amplitude.
  template <typename Weight>
  void Observe(std::span<const PauliTerm> terms, Weight weight, LaneArray<Lanes> spare,
               State out) const {
    bool adds = false;
    for (size_t t = 0; t < terms.size(); ++t) {
      const PauliTerm term = terms[t];
      const bool is_first = t == 0 || !term.MovesAs(terms[t - 1]);
      const Lanes own = term.coefficient * weight(term.observable);
      const std::array<Amplitude, 2> by_parity = {{{own}, {-own}}};
      const uint32_t signs = circuit::FinalMask(term.signs);
      for (uint32_t i = 0; i < size; ++i)
        spare.Set(i, (is_first ? Lanes{} : spare[i]) + by_parity[std::popcount(i & signs) % 2].re);
      if (t + 1 < terms.size() && term.MovesAs(terms[t + 1])) continue;
      for (uint32_t i = 0; i < size; ++i)
        out[i] = (adds ? Copy(out[i]) : Amplitude{}) + Moved(term, i) * spare[i];
      adds = true;
    }
  }

  // The sum of the first numbers in `spare`, one for each amplitude, negated where i & signs has
  // odd parity. It adds the upper half to the lower until one number is left, so no addition waits
  // for the last. The halves go into the rest of `spare`.
  Lanes SignedSum(uint32_t signs, LaneArray<Lanes> spare) const {
    const LaneArray<Lanes> halves = spare.From(size);
    for (uint32_t half = size / 2; half > 0; half /= 2, spare = halves) {
      const double sign = (signs & half) != 0 ? -1 : 1;
      for (uint32_t i = 0; i < half; ++i) halves.Set(i, spare[i] + sign * spare[i + half]);
    }
    return halves[0];
  }

 private:
  // GCC copies a whole struct through memory, 16 bytes at a time.
  static Amplitude Copy(const Amplitude& amplitude) { return {amplitude.re, amplitude.im}; }

  // Calls `visit` with the addresses of each group. Bit k of their order is matrix k's target.
  template <size_t kCount, typename Visit>
  static void ForGroups(const circuit::SmallSweep& sweep, Visit visit) {
    const uint32_t first = sweep.matrices[0].address_bits;
    const uint32_t second = sweep.matrices[1].address_bits;
    for (uint32_t k = 0, groups = sweep.groups; k < groups; ++k) {
      const uint32_t at = sweep.addresses(k);
      if constexpr (kCount == 1) {
        visit({at, at ^ first});
      } else {
        visit({at, at ^ first, at ^ second, at ^ first ^ second});
      }
    }
  }

  Amplitude Moved(const PauliTerm& term, uint32_t address) const {
    const Amplitude& other = amplitudes[address ^ circuit::FinalAddress(term.flips)];
    return term.imaginary ? circuit::TimesI(other) : Copy(other);
  }
};

}  // namespace ketstream::kernels::cpu::small
