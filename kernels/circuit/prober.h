// Takes the torques before an op, on either engine. Beside what interpreter.h lists, a Thread
// gives:
//
//   Add(probe, four, op)      Adds to four probes, if the place meets the op's controls.
//   AddSigned(probes, sum)    Adds to each, negated by the parity of its bits of the place.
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
    uint32_t probe = code_.op_probes[number];
    if (probe == kNoProbes) return;
    if (op.has_terms()) return Terms(op);
    KETSTREAM_UNROLL_ON_GPU
    for (int k = 0; k < kWindowBits; ++k) {
      if (op.code != Op::kTable && (op.targets() >> k & 1U) == 0) continue;
      thread_.Add(probe,
                  op.code == Op::kTable
                      ? Four{Torque(4 * k), Torque(4 * k + 1), Torque(4 * k + 2), Torque(4 * k + 3)}
                      : OfQubit(k, op.code < Op::kFlip ? op.amplitudes : 0xFFFF),
                  op);
      probe += kProbesOfQubit;
    }
  }

 private:
  using Four = std::array<Number, kProbesOfQubit>;

  KETSTREAM_INTERPRETER Number Torque(int i) const {
    return cotangent_[i].re * state_[i].im - cotangent_[i].im * state_[i].re;
  }

  // Over the pairs whose first is `chosen`.
  KETSTREAM_INTERPRETER Four OfQubit(int bit, uint32_t chosen) const {
    Four sums = {};
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kWindowSize; ++i) {
      if ((i >> bit & 1) != 0 || (chosen >> i & 1U) == 0) continue;
      const auto& a = cotangent_[i];
      const auto& b = cotangent_[i | 1 << bit];
      const auto& x = state_[i];
      const auto& y = state_[i | 1 << bit];
      sums[0] = sums[0] + a.re * x.im - a.im * x.re;
      sums[1] = sums[1] + b.re * y.im - b.im * y.re;
      sums[2] = sums[2] + a.re * y.im - a.im * y.re + b.re * x.im - b.im * x.re;
      sums[3] = sums[3] - a.re * y.re - a.im * y.im + b.re * x.re + b.im * x.im;
    }
    return sums;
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
