// Takes the matrix elements Im <lambda|P|psi> beside an op, on either backend.
// kernels/compiler/adjoint_code.h has the method. Beside what interpreter.h lists, the Thread type
// provides:
//
//   Add(probe, sums, fours, op)  `sums` has four groups of four. Adds each group whose bit is set
//                                in `fours` to the next four probes, if the position meets the
//                                op's controls.
//   AddSigned(probes, sum)       Adds `sum` to each probe, negated by the parity of the position
//                                on that probe's qubits.
#pragma once

#include "kernels/backend/interpreter.h"
#include "kernels/compiler/adjoint_code.h"

namespace ketstream::kernels::circuit {

template <typename Thread>
class Prober {
 public:
  using Number = Thread::Number;
  using Registers = Interpreter<Thread>::Registers;
  // For each register qubit, the matrix elements of |0><0| and |1><1|.
  using Diagonals = std::array<std::array<Number, 2>, kRegisterQubits>;

  KETSTREAM_INTERPRETER Prober(const Thread& thread, const AdjointCode& code,
                               const Registers& state, const Registers& cotangent)
      : thread_(thread), code_(code), state_(state), cotangent_(cotangent) {}

  // Called before the op is applied, with the op's first probe. The result goes to After.
  KETSTREAM_INTERPRETER Diagonals Before(const Op& op, uint32_t probe) const {
    if (probe == kNoProbes) return {};
    if (op.is(Op::Kind::kMirrorLayer)) return OfDiagonals();
    op.has_gadgets() ? Gadgets(op) : Matrices(op, probe);
    return {};
  }

  KETSTREAM_INTERPRETER void After(const Op& op, uint32_t probe, const Diagonals& before) const {
    if (probe == kNoProbes || !op.is(Op::Kind::kMirrorLayer)) return;
    thread_.Add(probe, OfLayer<false>(op.targets(), before), op.targets(), op);
  }

  // The same as Before, for the ops of Interpreter::RunDiagonal.
  KETSTREAM_INTERPRETER void BeforeDiagonal(const Op& op, uint32_t probe) const {
    if (probe == kNoProbes) return;
    op.has_gadgets() ? Gadgets(op) : thread_.Add(probe, MatrixElements(), 15, op);
  }

 private:
  using Sixteen = std::array<Number, kRegisterAmplitudes>;

  KETSTREAM_INTERPRETER void Matrices(const Op& op, uint32_t probe) const {
    Sixteen sums = {};
    if (op.is_controlled_matrix()) {
      if ((op.target() & 2U) == 0) {
        (op.target() & 1U) == 0 ? OfControlled<0>(op.active_amplitudes(), sums)
                                : OfControlled<1>(op.active_amplitudes(), sums);
      } else {
        (op.target() & 1U) == 0 ? OfControlled<2>(op.active_amplitudes(), sums)
                                : OfControlled<3>(op.active_amplitudes(), sums);
      }
      return thread_.Add(probe, sums, 1, op);
    }
    sums = op.is(Op::Kind::kTable) ? MatrixElements() : OfLayer<true>(op.targets(), OfDiagonals());
    thread_.Add(probe, sums, op.is(Op::Kind::kTable) ? 15 : op.targets(), op);
  }

  KETSTREAM_INTERPRETER Number MatrixElement(int i) const {
    return cotangent_[i].re * state_[i].im - cotangent_[i].im * state_[i].re;
  }

  KETSTREAM_INTERPRETER Sixteen MatrixElements() const {
    Sixteen each;
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; ++i) each[i] = MatrixElement(i);
    return each;
  }

  // The matrix elements of X and of Y on register qubit `bit`, over the pairs whose first amplitude
  // is `chosen`.
  template <bool kAllChosen>
  KETSTREAM_INTERPRETER std::array<Number, 2> Across(int bit, uint32_t chosen = 0) const {
    // Four chains of products keep a GPU's pipe full.
    std::array<Number, 4> halves = {};
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; ++i) {
      if ((i >> bit & 1) != 0 || !(kAllChosen || HasBit(chosen, i))) continue;
      const auto& a = cotangent_[i];
      const auto& b = cotangent_[i | 1 << bit];
      const auto& x = state_[i];
      const auto& y = state_[i | 1 << bit];
      halves[0] = halves[0] + a.re * y.im - a.im * y.re;
      halves[1] = halves[1] + b.re * x.im - b.im * x.re;
      halves[2] = halves[2] + b.re * x.re + b.im * x.im;
      halves[3] = halves[3] + a.re * y.re + a.im * y.im;
    }
    return {halves[0] + halves[1], halves[2] - halves[3]};
  }

  template <int kBit>
  KETSTREAM_INTERPRETER void OfControlled(uint32_t chosen, Sixteen& sums) const {
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; ++i) {
      if (HasBit(chosen, i)) sums[i >> kBit & 1] += MatrixElement(i);
    }
    const auto [x, y] = Across<false>(kBit, chosen);
    sums[2] = x;
    sums[3] = y;
  }

  KETSTREAM_INTERPRETER Diagonals OfDiagonals() const {
    const Sixteen sums = MatrixElements();
    // The sums for each value of the lower two register qubits, and of the upper two.
    std::array<std::array<Number, 4>, 2> fours;
    KETSTREAM_UNROLL_ON_GPU
    for (int k = 0; k < 4; ++k) {
      fours[0][k] = (sums[k] + sums[k + 4]) + (sums[k + 8] + sums[k + 12]);
      fours[1][k] = (sums[4 * k] + sums[4 * k + 1]) + (sums[4 * k + 2] + sums[4 * k + 3]);
    }
    Diagonals diagonals;
    KETSTREAM_UNROLL_ON_GPU
    for (int bit = 0; bit < kRegisterQubits; ++bit) {
      const auto& own = fours[bit / 2];
      diagonals[bit] = {own[0] + own[2 - bit % 2], own[3] + own[1 + bit % 2]};
    }
    return diagonals;
  }

  // The four matrix elements of each register qubit.
  template <bool kWithX>
  KETSTREAM_INTERPRETER Sixteen OfLayer(uint32_t targets, const Diagonals& diagonals) const {
    Sixteen sums = {};
    KETSTREAM_UNROLL_ON_GPU
    for (int bit = 0; bit < kRegisterQubits; ++bit) {
      Number* four = sums.data() + kProbesOfQubit * bit;
      four[0] = diagonals[bit][0];
      four[1] = diagonals[bit][1];
      if ((targets >> bit & 1U) == 0) continue;
      const auto [x, y] = Across<true>(bit);
      if (kWithX) four[2] = x;
      four[3] = y;
    }
    return sums;
  }

  KETSTREAM_INTERPRETER void Gadgets(const Op& op) const {
    // 16 bits for each of the four classes with one register qubit: the amplitudes in which that
    // qubit is 1.
    constexpr uint64_t kOdd = 0xFF00'F0F0'CCCC'AAAA;
    uint32_t group = op.first_group();
    KETSTREAM_NO_UNROLL
    for (uint32_t number = 0; number < op.classes(); ++number) {
      const uint32_t count = op.GroupsInClass(number);
      if (count == 0) continue;
      const uint32_t odd = number == 0 ? op.odd_amplitudes() : kOdd >> 16 * (number - 1);
      Number sum = {};
      KETSTREAM_UNROLL_ON_GPU
      for (int i = 0; i < kRegisterAmplitudes; ++i)
        sum += HasBit(odd, i) ? -MatrixElement(i) : MatrixElement(i);
      thread_.AddSigned(
          {code_.group_probes[group].begin, code_.group_probes[group + count - 1].end}, sum);
      group += count;
    }
  }

  const Thread& thread_;
  const AdjointCode& code_;
  const Registers& state_;
  const Registers& cotangent_;
};

}  // namespace ketstream::kernels::circuit
