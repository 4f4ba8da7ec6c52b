// What a team does to its row's state in shared memory: the start, sweeps in both directions, and
// Pauli terms. No function here ends with a barrier.
#pragma once

#include "kernels/cuda/small_team.h"

namespace ketstream::kernels::cuda {

template <typename Team>
class SmallStates {
 public:
  KETSTREAM_IN_BLOCK explicit SmallStates(const Team& team)
      : team_(team), launch_(team.launch), layout_(team.layout()), small_(team.small()) {}

  // Copies the block's rows from global memory to the array at `offset`, or back. Their addresses
  // are those after the last gate if `is_final`, and else those before the first.
  KETSTREAM_IN_BLOCK void Load(const void* from, bool is_final, uint32_t offset) const {
    ForAmplitudesInOrder(is_final, [&](uint32_t slot, int64_t row, uint32_t index) {
      const int64_t last = launch_.end - 1;
      team_.template Shared<Amplitude>(offset, slot) =
          static_cast<const Amplitude*>(from)[((row < last ? row : last) << qubits()) + index];
    });
  }
  KETSTREAM_IN_BLOCK void Store(uint32_t offset, bool is_final, void* to) const {
    ForAmplitudesInOrder(is_final, [&](uint32_t slot, int64_t row, uint32_t index) {
      if (row < launch_.end)
        static_cast<Amplitude*>(to)[(row << qubits()) + index] =
            team_.template Shared<Amplitude>(offset, slot);
    });
  }

  // Writes the product state. A member's number gives the lowest qubits of its own amplitudes, and
  // each further qubit doubles those.
  KETSTREAM_IN_BLOCK void Start() const {
    const uint32_t member = team_.member();
    if (member >= size()) return;
    const circuit::AddressTable& address = *small_.first_addresses;
    Amplitude own = {1, 0};
    int qubit = 0;
    KETSTREAM_NO_UNROLL
    for (; qubit < layout_.team_bits && qubit < qubits(); ++qubit)
      own = own * team_.Coefficient(small_.gates[qubit], member >> qubit & 1U);
    team_.State(team_.SlotOf(address(member))) = own;
    KETSTREAM_NO_UNROLL
    for (; qubit < qubits(); ++qubit) {
      const circuit::SmallGate gate = small_.gates[qubit];
      const Amplitude zero = team_.Coefficient(gate, 0);
      const Amplitude one = team_.Coefficient(gate, 1);
      KETSTREAM_NO_UNROLL
      for (uint32_t i = member; i < 1U << qubit; i += team_.size()) {
        const uint32_t slot = team_.SlotOf(address(i));
        const Amplitude before = team_.State(slot);
        team_.State(slot) = before * zero;
        team_.State(slot ^ team_.Spread(gate.address_bits)) = before * one;
      }
    }
  }

  // Applies a sweep to the state. Backward it takes the sweep's probes, and then if it `applies` at
  // all, applies the inverse to the state and its cotangent.
  template <bool kBackward>
  KETSTREAM_IN_BLOCK void Sweep(const circuit::SmallSweep& sweep, bool applies = true) const {
    switch (sweep.kind) {
      case circuit::SmallSweep::Kind::kOneMatrix:
        return Matrices<1, kBackward>(sweep, applies);
      case circuit::SmallSweep::Kind::kTwoMatrices:
        return Matrices<2, kBackward>(sweep, applies);
      case circuit::SmallSweep::Kind::kGadgets:
        return Gadgets<kBackward>(sweep);
    }
  }

  // Stores the expectations, four at a time.
  KETSTREAM_IN_BLOCK void Measure() const {
    const auto* bounds = reinterpret_cast<const Bounds*>(team_.parcel() + launch_.bounds_offset);
    auto* out = static_cast<Real*>(launch_.arrays.expectations) + team_.row() * launch_.observables;
    for (uint32_t first = 0, t = 0; first < launch_.observables; first += 4) {
      std::array<double, 4> sums = {};
      KETSTREAM_NO_UNROLL
      for (; t < launch_.terms && terms()[t].observable < first + 4; ++t) {
        const PauliTerm term = terms()[t];
        const double share = term.coefficient * ShareOf(term);
        KETSTREAM_UNROLL_ON_GPU
        for (uint32_t k = 0; k < 4; ++k) sums[k] += term.observable == first + k ? share : 0;
      }
      if (first > 0) team_.block.Sync();
      team_.SumFour(sums, layout_.expectations, 0);
      team_.block.Sync();
      KETSTREAM_NO_UNROLL
      for (uint32_t k = team_.member(); k < 4 && first + k < launch_.observables;
           k += team_.size()) {
        const double total = team_.template Total<double>(layout_.expectations, k);
        if (team_.has_row()) out[first + k] = static_cast<Real>(bounds[first + k].Clamp(total));
      }
    }
  }

  // The cotangents c_k of <psi|H_k|psi> give the state the cotangent 2 sum_k c_k H_k psi. This sets
  // that times its scale, and returns the size from which CotangentScales has the scale.
  KETSTREAM_IN_BLOCK double Observe() const {
    const auto* given =
        static_cast<const Real*>(launch_.arrays.given) + team_.row() * launch_.observables;
    double total = 0;
    for (uint32_t t = 0; t < launch_.terms; ++t)
      total += std::fabs(terms()[t].coefficient * given[terms()[t].observable]);
    const double scale = 2 * CotangentScales{&total}.Of(0);
    ForFours([&](const Four<uint32_t>& addresses, bool /*is_first*/) {
      Four<Amplitude> sums = {};
      Four<Real> factors = {};
      KETSTREAM_NO_UNROLL
      for (uint32_t t = 0; t < launch_.terms; ++t) {
        const PauliTerm term = terms()[t];
        const auto own = static_cast<Real>(term.coefficient * given[term.observable] * scale);
        const uint32_t signs = circuit::FinalMask(term.signs);
        ForEach(addresses,
                [&](int k) { factors[k] += circuit::IsOdd(addresses[k] & signs) ? -own : own; });
        if (t + 1 < launch_.terms && term.MovesAs(terms()[t + 1])) continue;
        ForEach(addresses,
                [&](int k) { sums[k] = sums[k] + Moved(term, addresses[k]) * factors[k]; });
        factors = {};
      }
      ForEach(addresses, [&](int k) { team_.Cotangent(team_.SlotOf(addresses[k])) = sums[k]; });
    });
    return total;
  }

 private:
  using Real = Team::Part;
  using Amplitude = Complex<Real>;
  template <typename T>
  using Four = std::array<T, 4>;

  KETSTREAM_IN_BLOCK int qubits() const { return launch_.shape.qubits; }
  KETSTREAM_IN_BLOCK uint32_t size() const { return 1U << qubits(); }
  KETSTREAM_IN_BLOCK const PauliTerm* terms() const {
    return reinterpret_cast<const PauliTerm*>(team_.parcel());
  }

  // The whole block goes over its rows in the order that global memory has.
  template <typename Visit>
  KETSTREAM_IN_BLOCK void ForAmplitudesInOrder(bool is_final, Visit visit) const {
    for (uint32_t i = team_.block.thread(); i < size() << layout_.row_bits;
         i += layout_.threads()) {
      const uint32_t index = i & (size() - 1);
      const uint32_t address =
          is_final ? circuit::FinalAddress(index) : (*small_.first_addresses)(index);
      visit(team_.Spread(address) ^ i >> qubits(), team_.first_row + (i >> qubits()), index);
    }
  }

  // Gives each member four addresses at a time, equally often. Some may be past the state's end.
  template <typename Visit>
  KETSTREAM_IN_BLOCK void ForFours(Visit visit) const {
    const uint32_t team = team_.size();
    KETSTREAM_NO_UNROLL
    for (uint32_t first = 0; first < size(); first += 4 * team) {
      const uint32_t own = first + team_.member();
      visit(Four<uint32_t>{own, own + team, own + 2 * team, own + 3 * team}, first == 0);
    }
  }
  // Calls `visit(k)` for those of the four that are within the state.
  template <typename Visit>
  KETSTREAM_IN_BLOCK void ForEach(const Four<uint32_t>& addresses, Visit visit) const {
    KETSTREAM_UNROLL_ON_GPU
    for (int k = 0; k < 4; ++k) {
      if (addresses[k] < size()) visit(k);
    }
  }

  // Calls `visit(zero, one)` for each pair in a group that differs only in this matrix's target.
  template <int kCount, typename Visit>
  KETSTREAM_IN_BLOCK static void ForPairs(int matrix, Visit visit) {
    visit(0, 1 << matrix);
    if constexpr (kCount == 2) visit(2 >> matrix, 3);
  }

  template <int kCount>
  KETSTREAM_IN_BLOCK static void ApplyAll(
      const std::array<circuit::SmallMatrix<Real>, kCount>& matrices,
      std::array<Amplitude, 1 << kCount>& group) {
    KETSTREAM_UNROLL_ON_GPU
    for (int m = 0; m < kCount; ++m)
      ForPairs<kCount>(m, [&](int zero, int one) { matrices[m].Apply(group[zero], group[one]); });
  }

  template <int kCount, bool kBackward>
  KETSTREAM_IN_BLOCK void Matrices(const circuit::SmallSweep& sweep, bool applies) const {
    constexpr int kSize = 1 << kCount;
    std::array<circuit::SmallGate, kCount> gates;
    std::array<circuit::SmallMatrix<Real>, kCount> matrices;
    KETSTREAM_UNROLL_ON_GPU
    for (int m = 0; m < kCount; ++m) {
      gates[m] = sweep.matrices[m];
      matrices[m] = circuit::SmallMatrix<Real>::Of(
          gates[m], kBackward, [&](int k) { return team_.Coefficient(gates[m], k); });
    }
    const uint32_t first = team_.Spread(gates.front().address_bits);
    const uint32_t second = team_.Spread(gates.back().address_bits);
    std::array<circuit::SmallProbes<Real>, kCount> probes;
    const uint32_t groups = sweep.groups;
    KETSTREAM_NO_UNROLL
    for (uint32_t group = team_.member(); group < groups; group += team_.size()) {
      const uint32_t slot = team_.SlotOf(sweep.addresses(group));
      const Four<uint32_t> slots = {slot, slot ^ first, slot ^ second, slot ^ first ^ second};
      const auto for_group = [&](auto visit) {
        KETSTREAM_UNROLL_ON_GPU
        for (int k = 0; k < kSize; ++k) visit(k, slots[k]);
      };
      std::array<Amplitude, kSize> psi;
      for_group([&](int k, uint32_t at) { psi[k] = team_.State(at); });
      if constexpr (kBackward) {
        std::array<Amplitude, kSize> lambda;
        for_group([&](int k, uint32_t at) { lambda[k] = team_.Cotangent(at); });
        KETSTREAM_UNROLL_ON_GPU
        for (int m = 0; m < kCount; ++m) {
          ForPairs<kCount>(m, [&](int zero, int one) {
            probes[m].Add(lambda[zero], lambda[one], psi[zero], psi[one]);
          });
        }
        if (!applies) continue;
        ApplyAll<kCount>(matrices, lambda);
        for_group([&](int k, uint32_t at) { team_.Cotangent(at) = lambda[k]; });
      }
      ApplyAll<kCount>(matrices, psi);
      for_group([&](int k, uint32_t at) { team_.State(at) = psi[k]; });
    }
    KETSTREAM_UNROLL_ON_GPU
    for (int m = 0; m < kCount; ++m) {
      if (kBackward && gates[m].probe != circuit::SmallGate::kNoProbes)
        team_.SumFour(probes[m].sums, layout_.probes, gates[m].probe);
    }
  }

  // No gadget changes the products of the state and its cotangent, so all are probed before any is
  // applied.
  KETSTREAM_IN_BLOCK void ProbeGadgets(const circuit::SmallSweep& sweep,
                                       const Four<uint32_t>& addresses, bool adds) const {
    Four<Real> products = {};
    ForEach(addresses, [&](int k) {
      const uint32_t slot = team_.SlotOf(addresses[k]);
      products[k] = circuit::Cross(team_.Cotangent(slot), team_.State(slot));
    });
    KETSTREAM_NO_UNROLL
    for (uint32_t first = sweep.begin, end = sweep.end; first < end; first += 4) {
      static_assert(circuit::SmallSweep::kGadgetsAtOnce == 4);
      Four<Real> sums = {};
      KETSTREAM_UNROLL_ON_GPU
      for (uint32_t g = 0; g < 4; ++g) {
        const uint32_t mask = first + g < end ? small_.gates[first + g].address_bits : 0;
        KETSTREAM_UNROLL_ON_GPU
        for (int k = 0; k < 4; ++k)
          sums[g] += circuit::IsOdd(addresses[k] & mask) ? -products[k] : products[k];
      }
      team_.SumFour(sums, layout_.probes, small_.gates[first].probe, adds);
    }
  }

  template <bool kBackward>
  KETSTREAM_IN_BLOCK void Gadgets(const circuit::SmallSweep& sweep) const {
    ForFours([&](const Four<uint32_t>& addresses, bool is_first) {
      if (kBackward && sweep.has_probes) ProbeGadgets(sweep, addresses, !is_first);
      Four<Amplitude> phases = {{{1, 0}, {1, 0}, {1, 0}, {1, 0}}};
      for (uint32_t i = sweep.begin, end = sweep.end; i < end; ++i) {
        const circuit::SmallGate gate = small_.gates[i];
        const auto [re, im] = team_.Coefficient(gate, 0);
        KETSTREAM_UNROLL_ON_GPU
        for (int k = 0; k < 4; ++k) {
          const bool negates = circuit::IsOdd(addresses[k] & gate.address_bits) != kBackward;
          phases[k] = phases[k] * Amplitude{re, negates ? -im : im};
        }
      }
      ForEach(addresses, [&](int k) {
        const uint32_t slot = team_.SlotOf(addresses[k]);
        team_.State(slot) = team_.State(slot) * phases[k];
        if (kBackward) team_.Cotangent(slot) = team_.Cotangent(slot) * phases[k];
      });
    });
  }

  KETSTREAM_IN_BLOCK Amplitude Moved(const PauliTerm& term, uint32_t address) const {
    const Amplitude other = team_.State(team_.SlotOf(address ^ circuit::FinalAddress(term.flips)));
    return term.imaginary ? circuit::TimesI(other) : other;
  }

  // This member's share of a term's expectation, without its coefficient.
  KETSTREAM_IN_BLOCK Real ShareOf(const PauliTerm& term) const {
    const uint32_t signs = circuit::FinalMask(term.signs);
    Real sum = 0;
    for (uint32_t address = team_.member(); address < size(); address += team_.size()) {
      const Amplitude own = team_.State(team_.SlotOf(address));
      const Real product = circuit::Dot(own, term.flips == 0 ? own : Moved(term, address));
      sum += circuit::IsOdd(address & signs) ? -product : product;
    }
    return sum;
  }

  const Team& team_;
  const SmallLaunch& launch_;
  const SmallLayout& layout_;
  const circuit::SmallCode& small_;
};

}  // namespace ketstream::kernels::cuda
