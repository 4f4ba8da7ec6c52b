// Applies the ops of kernels/compiler/code.h to a thread's 16 amplitudes, on either backend. The
// backend's Thread type provides:
//
//   Number, Angle             A real number, and an angle in turns. On the CPU both are vectors.
//   FourCoefficients(offset)  Four of the pass's coefficients, from a multiple of four.
//   SumOf(group)              The thread's angle for a group of phase gadgets.
//   Phasor(angle)             exp(i angle).
//   Pick(offset, bit)         The complex coefficient at `offset` or, if that bit of the position
//                             is set, the next one.
//   Where(op, registers, f)   Calls `f()` if the position meets the op's controls.
#pragma once

#include "kernels/compiler/code.h"

namespace ketstream::kernels::circuit {

#ifdef __CUDACC__
#define KETSTREAM_UNROLL_TWICE _Pragma("unroll 2")
#define KETSTREAM_INTERPRETER __device__ __forceinline__
#else
#define KETSTREAM_UNROLL_TWICE
#define KETSTREAM_INTERPRETER inline
#endif

// Tests one bit of a mask that an op gives at run time.
//
// On a GPU it counts the bit rather than testing it. ptxas 13.0 to 13.4 merges plain tests of one
// register's bits into R2P instructions, and can place one where it overwrites a predicate that is
// still in use. That gave wrong gradients for controlled rotations on sm_90. A test in
// tests/kernels/cuda/test_machine_code.py checks that the circuits' passes have no R2P.
KETSTREAM_INTERPRETER bool HasBit(uint32_t mask, int bit) {
#ifdef __CUDA_ARCH__
  uint32_t count = 0;
  asm volatile("popc.b32 %0, %1;" : "=r"(count) : "r"(mask & 1U << bit));
  return count != 0;
#else
  return (mask >> bit & 1U) != 0;
#endif
}

template <typename Thread>
class Interpreter {
 public:
  using Number = Thread::Number;
  using Angle = Thread::Angle;
  using Amplitude = Complex<Number>;
  using Registers = std::array<Amplitude, kRegisterAmplitudes>;

  KETSTREAM_INTERPRETER Interpreter(const Thread& thread, const GadgetGroup* gadgets,
                                    Registers& registers)
      : thread_(thread), groups_(gadgets), registers_(registers) {}

  // Sets the registers to the starting product state. The position has `bits` bits.
  KETSTREAM_INTERPRETER void Start(int bits) {
    Amplitude rest = {Number{} + 1, Number{}};
    for (int bit = 0; bit < bits; ++bit)
      rest = rest * thread_.Pick(4 * (kRegisterQubits + bit), bit);
    registers_[0] = rest;
    KETSTREAM_UNROLL_ON_GPU
    for (int bit = 0; bit < kRegisterQubits; ++bit) {
      const auto [a, b, c, d] = thread_.FourCoefficients(4 * bit);
      KETSTREAM_UNROLL_ON_GPU
      for (int i = 0; i < kRegisterAmplitudes / 2; ++i) {
        if (i >> bit != 0) continue;
        registers_[i | 1 << bit] = registers_[i] * Amplitude{c, d};
        registers_[i] = registers_[i] * Amplitude{a, b};
      }
    }
  }

  KETSTREAM_INTERPRETER void Run(const Op& op) {
    if (op.is(Op::Kind::kRealLayer)) return Layer<true>(op);
    if (op.is(Op::Kind::kMirrorLayer)) return MirrorLayer(op);
    if (op.is(Op::Kind::kLayer)) return Layer<false>(op);
    if (op.is(Op::Kind::kGadgets)) return Gadgets(op);
    if (op.is(Op::Kind::kFiveClasses)) return FiveClasses(op);
    if (op.is(Op::Kind::kTable)) return Table(op.offset());
    if ((op.target() & 2U) == 0) return (op.target() & 1U) == 0 ? Gate<0>(op) : Gate<1>(op);
    return (op.target() & 1U) == 0 ? Gate<2>(op) : Gate<3>(op);
  }

  // The same for the ops that only multiply each amplitude by a number. It needs no Where.
  KETSTREAM_INTERPRETER void RunDiagonal(const Op& op) {
    if (op.is(Op::Kind::kTable)) return Table(op.offset());
    op.is(Op::Kind::kGadgets) ? Gadgets(op) : FiveClasses(op);
  }

 private:
  // Calls `change(zero, one)` for each pair that differs in kBit, and whose first is `chosen`.
  template <int kBit, typename Change>
  KETSTREAM_INTERPRETER void ForPairs(uint32_t chosen, Change change) {
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; ++i) {
      if ((i >> kBit & 1) == 0 && HasBit(chosen, i))
        change(registers_[i], registers_[i | 1 << kBit]);
    }
  }

  template <int kBit, typename Change>
  KETSTREAM_INTERPRETER void ForAllPairs(Change change) {
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; ++i) {
      if ((i >> kBit & 1) == 0) change(registers_[i], registers_[i | 1 << kBit]);
    }
  }

  template <int kBit>
  KETSTREAM_INTERPRETER void Gate(const Op& op) {
    if (op.is_controlled_matrix())
      return thread_.Where(op, registers_, [&] { Controlled<kBit>(op); });
    thread_.Where(op, registers_, [&] {
      ForPairs<kBit>(op.active_amplitudes(), [](Amplitude& zero, Amplitude& one) {
        const Amplitude x = zero;
        zero = one;
        one = x;
      });
    });
  }

  template <int kBit>
  KETSTREAM_INTERPRETER void Controlled(const Op& op) {
    const auto upper = thread_.FourCoefficients(op.offset());
    const auto lower = thread_.FourCoefficients(size_t{op.offset()} + 4);
    ForPairs<kBit>(op.active_amplitudes(), [&](Amplitude& zero, Amplitude& one) {
      // Written as one chain of products, each real or imaginary part takes a GPU four
      // instructions.
      const auto times = [x = zero, y = one](const std::array<Number, 4>& m) {
        return Amplitude{m[0] * x.re - m[1] * x.im + m[2] * y.re - m[3] * y.im,
                         m[0] * x.im + m[1] * x.re + m[2] * y.im + m[3] * y.re};
      };
      zero = times(upper);
      one = times(lower);
    });
  }

  template <bool kReal>
  KETSTREAM_INTERPRETER void Layer(const Op& op) {
    MixAll<kReal>(op);
    Table(size_t{op.offset()} + (kReal ? 2 : 4) * kRegisterQubits);
  }

  KETSTREAM_INTERPRETER void MirrorLayer(const Op& op) {
    Table(size_t{op.offset()} + 2 * kRegisterQubits);
    MixAll<true>(op);
  }

  template <bool kReal>
  KETSTREAM_INTERPRETER void MixAll(const Op& op) {
    // Two qubits at a time leave a GPU's registers as they were, so that none has to be moved.
    if (op.layer_targets() % 4 != 0) Mix<kReal, 0>(op.offset());
    if (op.layer_targets() / 4 != 0) Mix<kReal, 2>(op.offset());
  }

  // Applies ((1, a), (b, 1)) to the register qubits kBit and kBit + 1.
  template <bool kReal, int kBit>
  KETSTREAM_INTERPRETER void Mix(size_t offset) {
    if constexpr (kReal) {
      const auto by = [](Number a, Number b) {
        return [=](Amplitude& zero, Amplitude& one) {
          const Amplitude x = zero;
          zero = x + one * a;
          one = one + x * b;
        };
      };
      const auto m = thread_.FourCoefficients(offset + 2 * kBit);
      ForAllPairs<kBit>(by(m[0], m[1]));
      ForAllPairs<kBit + 1>(by(m[2], m[3]));
    } else {
      const auto by = [](const std::array<Number, 4>& m) {
        return [=](Amplitude& zero, Amplitude& one) {
          const Amplitude x = zero;
          const Amplitude y = one;
          zero = {x.re + m[0] * y.re - m[1] * y.im, x.im + m[0] * y.im + m[1] * y.re};
          one = {y.re + m[2] * x.re - m[3] * x.im, y.im + m[2] * x.im + m[3] * x.re};
        };
      };
      ForAllPairs<kBit>(by(thread_.FourCoefficients(offset + 4 * kBit)));
      ForAllPairs<kBit + 1>(by(thread_.FourCoefficients(offset + 4 * kBit + 4)));
    }
  }

  KETSTREAM_INTERPRETER Angle SumOfGroups(uint32_t first, uint32_t count) const {
    Angle sum = {};
    KETSTREAM_UNROLL_TWICE
    for (uint32_t i = first; i < first + count; ++i) sum += thread_.SumOf(groups_[i]);
    return sum;
  }

  KETSTREAM_INTERPRETER void Gadgets(const Op& op) {
    const Amplitude phasor = thread_.Phasor(SumOfGroups(op.first_group(), op.GroupsInClass(0)));
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; ++i) {
      const bool odd = HasBit(op.odd_amplitudes(), i);
      registers_[i] = registers_[i] * Amplitude{phasor.re, odd ? -phasor.im : phasor.im};
    }
  }

  KETSTREAM_INTERPRETER void FiveClasses(const Op& op) {
    uint32_t next = op.first_group();
    const auto sum_of_class = [&](uint32_t number) {
      const uint32_t count = op.GroupsInClass(number);
      next += count;
      return SumOfGroups(next - count, count);
    };
    Angle first = sum_of_class(0);
    std::array<Amplitude, kRegisterQubits> steps;
    KETSTREAM_UNROLL_ON_GPU
    for (int bit = 0; bit < kRegisterQubits; ++bit) {
      const Angle own = sum_of_class(bit + 1);
      first += own;
      steps[bit] = thread_.Phasor(-(own + own));
    }
    Spread<kRegisterQubits>(thread_.Phasor(first), steps, registers_.data());
  }

  // Multiplies each of 2^kBits amplitudes by `factor`, and by `steps[k]` for each bit k that is set
  // in its index.
  template <int kBits>
  KETSTREAM_INTERPRETER static void Spread(const Amplitude& factor,
                                           const std::array<Amplitude, kRegisterQubits>& steps,
                                           Amplitude* amplitudes) {
    if constexpr (kBits == 0) {
      *amplitudes = *amplitudes * factor;
    } else {
      Spread<kBits - 1>(factor, steps, amplitudes);
      Spread<kBits - 1>(factor * steps[kBits - 1], steps, amplitudes + (1 << (kBits - 1)));
    }
  }

  KETSTREAM_INTERPRETER void Table(size_t offset) {
    KETSTREAM_UNROLL_ON_GPU
    for (int i = 0; i < kRegisterAmplitudes; i += 2) {
      const auto [a, b, c, d] = thread_.FourCoefficients(offset + 2 * i);
      registers_[i] = registers_[i] * Amplitude{a, b};
      registers_[i + 1] = registers_[i + 1] * Amplitude{c, d};
    }
  }

  const Thread& thread_;
  const GadgetGroup* groups_;
  Registers& registers_;
};

// Calls `visit(i, address)` for each amplitude of the thread whose own address is `first`.
template <typename Visit>
KETSTREAM_INTERPRETER void ForAddresses(const Columns columns, uint32_t first, Visit visit) {
  // In Gray code order, each address differs from the last by one column.
  KETSTREAM_UNROLL_ON_GPU
  for (int i = 0; i < kRegisterAmplitudes; ++i) {
    const int bit =
        i % 2 != 0 ? 0 : 1 + static_cast<int>(i % 4 == 0) + static_cast<int>(i % 8 == 0);
    if (i > 0) first ^= columns[bit];
    visit(i ^ i >> 1, first);
  }
}

}  // namespace ketstream::kernels::circuit
