// Takes the torques before an op, on either engine. Beside what interpreter.h lists, a Thread
// gives:
//
//   Add(probe, sums, fours, op)   Of 16 sums, adds the fours that have their bit to the probes from
//                                 that one on, if the place meets the op's controls.
//   AddSigned(probes, sum)        Adds to each, negated by the parity of its bits of the place.
#pragma once

#include "kernels/circuit/adjoint_code.h"
#include "kernels/circuit/interpreter.h"

namespace ketstream::kernels::circuit {

template <typename Thread>
class Prober {
 public:
  using Number = Thread::Number;
  using Window = Interpreter<Thread>::Window;

  KETSTREAM_INTERPRETER Prober(const Thread& thread, const AdjointCode& code, const Window& state,
                               const Window& cotangent)
      : thread_(thread), code_(code), state_(state), cotangent_(cotangent) {}

  // `number` is the op's.
  KETSTREAM_INTERPRETER void Run(const Op& op, uint32_t number) const {
    const uint32_t probe = code_.op_probes[number];
    if (probe == kNoProbes) return;
    if (op.has_terms()) return Terms(op);
    Sixteen sums = {};
    if (op.code < Op::kFlip) {
      if ((op.code & 2U) == 0) {
        (op.code & 1U) == 0 ? OfControlled<0>(op.amplitudes, sums)
                            : OfControlled<1>(op.amplitudes, sums);
      } else {
        (op.code & 1U) == 0 ? OfControlled<2>(op.amplitudes, sums)
                            : OfControlled<3>(op.amplitudes, sums);
      }
      return thread_.Add(probe, sums, 1, op);
    }
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kWindowSize; ++i) sums[i] = Torque(i);
    if (op.code != Op::kTable) OfLayer(op.targets(), sums);
    thread_.Add(probe, sums, op.code == Op::kTable ? 15 : op.targets(), op);
  }

 private:
  using Sixteen = std::array<Number, kWindowSize>;

  KETSTREAM_INTERPRETER Number Torque(int i) const {
    return cotangent_[i].re * state_[i].im - cotangent_[i].im * state_[i].re;
  }

  // The torques of X and of Y, over the pairs that differ in `bit` and whose first is `chosen`.
  KETSTREAM_INTERPRETER std::array<Number, 2> Across(int bit, uint32_t chosen) const {
    // Four chains of products keep a GPU's pipe full.
    std::array<Number, 4> halves = {};
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kWindowSize; ++i) {
      if ((i >> bit & 1) != 0 || (chosen >> i & 1U) == 0) continue;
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
    for (int i = 0; i < kWindowSize; ++i) {
      if ((chosen >> i & 1U) != 0) sums[i >> kBit & 1] += Torque(i);
    }
    const auto [x, y] = Across(kBit, chosen);
    sums[2] = x;
    sums[3] = y;
  }

  // Turns each amplitude's torque into each qubit's four.
  KETSTREAM_INTERPRETER void OfLayer(uint32_t targets, Sixteen& sums) const {
    // By the window's lower two bits, and by its upper two.
    std::array<std::array<Number, 4>, 2> fours;
    KETSTREAM_UNROLL_ON_GPU
    for (int k = 0; k < 4; ++k) {
      fours[0][k] = (sums[k] + sums[k + 4]) + (sums[k + 8] + sums[k + 12]);
      fours[1][k] = (sums[4 * k] + sums[4 * k + 1]) + (sums[4 * k + 2] + sums[4 * k + 3]);
    }
    KETSTREAM_UNROLL_ON_GPU
    for (int bit = 0; bit < kWindowBits; ++bit) {
      const auto& own = fours[bit / 2];
      Number* four = sums.data() + kProbesOfQubit * bit;
      four[0] = own[0] + own[2 - bit % 2];
      four[1] = own[3] + own[1 + bit % 2];
      if ((targets >> bit & 1U) == 0) continue;
      const auto [x, y] = Across(bit, 0xFFFF);
      four[2] = x;
      four[3] = y;
    }
  }

  KETSTREAM_INTERPRETER void Terms(const Op& op) const {
    // For each of five classes but the first, its amplitudes of odd parity.
    constexpr uint64_t kOdd = 0xFF00'F0F0'CCCC'AAAA;
    uint32_t group = op.a;
    KETSTREAM_NO_UNROLL
    for (uint32_t number = 0; number < op.classes(); ++number) {
      const uint32_t count = op.GroupsInClass(number);
      if (count == 0) continue;
      const uint32_t odd = number == 0 ? op.amplitudes : kOdd >> 16 * (number - 1);
      Number sum = {};
      KETSTREAM_UNROLL_ON_GPU
      for (int i = 0; i < kWindowSize; ++i) sum += (odd >> i & 1U) != 0 ? -Torque(i) : Torque(i);
      thread_.AddSigned(
          {code_.group_probes[group].begin, code_.group_probes[group + count - 1].end}, sum);
      group += count;
    }
  }

  const Thread& thread_;
  const AdjointCode& code_;
  const Window& state_;
  const Window& cotangent_;
};

}  // namespace ketstream::kernels::circuit
