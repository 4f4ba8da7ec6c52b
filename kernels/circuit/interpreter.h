// Applies ops to a thread's amplitudes, on either engine. A Thread gives:
//
//   Number, Angle       A real number and an angle in turns. On the CPU they are vectors.
//   Numbers(word)       Four of the pass's words, from a multiple of four. Angles(word) is alike.
//   Phasor(angle)
//   IsOdd(mask)         The parity of those bits of the place.
//   Pick(bit, a, b)     `b` if that bit of the place is set, and otherwise `a`.
//   Where(op, window, change)   Calls `change()` if the place meets the op's controls.
#pragma once

#include "kernels/circuit/code.h"

namespace ketstream::kernels::circuit {

#ifdef __CUDACC__
#define KETSTREAM_UNROLL _Pragma("unroll")
#define KETSTREAM_NO_UNROLL _Pragma("unroll 1")
#define KETSTREAM_INTERPRETER __device__ __forceinline__
#else
#define KETSTREAM_UNROLL _Pragma("GCC unroll 16")
#define KETSTREAM_NO_UNROLL
#define KETSTREAM_INTERPRETER inline
#endif

template <typename Thread>
class Interpreter {
 public:
  using Number = Thread::Number;
  using Amplitude = Complex<Number>;
  using Window = std::array<Amplitude, kWindowSize>;

  KETSTREAM_INTERPRETER Interpreter(const Thread& thread, const TermMasks* terms, Window& window)
      : thread_(thread), terms_(terms), window_(window) {}

  // The product state, for a place of `bits` bits.
  KETSTREAM_INTERPRETER void Start(int bits) {
    Amplitude rest = {Number{} + 1, Number{}};
    KETSTREAM_NO_UNROLL
    for (int bit = 0; bit < bits; ++bit) {
      const auto [a, b, c, d] = thread_.Numbers(4 * (kWindowBits + bit));
      rest = rest * Amplitude{thread_.Pick(bit, a, c), thread_.Pick(bit, b, d)};
    }
    window_[0] = rest;
    KETSTREAM_UNROLL
    for (int bit = 0; bit < kWindowBits; ++bit) {
      const auto [a, b, c, d] = thread_.Numbers(4 * bit);
      KETSTREAM_UNROLL
      for (int i = 0; i < kWindowSize / 2; ++i) {
        if (i >> bit != 0) continue;
        window_[i | 1 << bit] = window_[i] * Amplitude{c, d};
        window_[i] = window_[i] * Amplitude{a, b};
      }
    }
  }

  KETSTREAM_INTERPRETER void Run(const Op& op) {
    if (op.code == Op::kRealLayer) return Layer<true>(op);
    if (op.code == Op::kLayer) return Layer<false>(op);
    if (op.code == Op::kTerms) return Terms(op);
    if (op.code == Op::kTable) return Table(op.word);
    if ((op.code & 2U) == 0) return (op.code & 1U) == 0 ? Gate<0>(op) : Gate<1>(op);
    return (op.code & 1U) == 0 ? Gate<2>(op) : Gate<3>(op);
  }

 private:
  // Calls `change(zero, one)` for each pair that differs in kBit, and whose first is `chosen`.
  template <int kBit, typename Change>
  KETSTREAM_INTERPRETER void ForPairs(uint32_t chosen, Change change) {
    KETSTREAM_UNROLL
    for (int i = 0; i < kWindowSize; ++i) {
      if ((i >> kBit & 1) == 0 && (chosen >> i & 1U) != 0)
        change(window_[i], window_[i | 1 << kBit]);
    }
  }

  template <int kBit>
  KETSTREAM_INTERPRETER void Gate(const Op& op) {
    if (op.code < Op::kFlip) return thread_.Where(op, window_, [&] { Controlled<kBit>(op); });
    thread_.Where(op, window_, [&] {
      ForPairs<kBit>(op.amplitudes, [](Amplitude& zero, Amplitude& one) {
        const Amplitude x = zero;
        zero = one;
        one = x;
      });
    });
  }

  template <int kBit>
  KETSTREAM_INTERPRETER void Controlled(const Op& op) {
    const auto upper = thread_.Numbers(op.word);
    const auto lower = thread_.Numbers(size_t{op.word} + 4);
    ForPairs<kBit>(op.amplitudes, [&](Amplitude& zero, Amplitude& one) {
      // As one chain, a part takes a GPU four instructions.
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
    // Two qubits at a time leave a GPU's registers as they were, so that none has to be moved.
    if (op.amplitudes % 4 != 0) Mix<kReal, 0>(op.word);
    if (op.amplitudes / 4 != 0) Mix<kReal, 2>(op.word);
    Table(size_t{op.word} + (kReal ? 2 : 4) * kWindowBits);
  }

  // On kBit and the next.
  template <bool kReal, int kBit>
  KETSTREAM_INTERPRETER void Mix(size_t word) {
    constexpr uint32_t kAll = 0xFFFF;
    if constexpr (kReal) {
      const auto by = [](Number a, Number b) {
        return [=](Amplitude& zero, Amplitude& one) {
          const Amplitude x = zero;
          zero = x + one * a;
          one = one + x * b;
        };
      };
      const auto m = thread_.Numbers(word + 2 * kBit);
      ForPairs<kBit>(kAll, by(m[0], m[1]));
      ForPairs<kBit + 1>(kAll, by(m[2], m[3]));
    } else {
      const auto by = [](const std::array<Number, 4>& m) {
        return [=](Amplitude& zero, Amplitude& one) {
          const Amplitude x = zero;
          const Amplitude y = one;
          zero = {x.re + m[0] * y.re - m[1] * y.im, x.im + m[0] * y.im + m[1] * y.re};
          one = {y.re + m[2] * x.re - m[3] * x.im, y.im + m[2] * x.im + m[3] * x.re};
        };
      };
      ForPairs<kBit>(kAll, by(thread_.Numbers(word + 4 * kBit)));
      ForPairs<kBit + 1>(kAll, by(thread_.Numbers(word + 4 * kBit + 4)));
    }
  }

  KETSTREAM_INTERPRETER void Terms(const Op& op) {
    typename Thread::Angle sum = {};
    KETSTREAM_NO_UNROLL
    for (uint32_t group = op.a; group < op.b; ++group) {
      const TermMasks masks = terms_[group];
      const auto angles = thread_.Angles(op.word + kTermsInGroup * (group - op.a));
      KETSTREAM_UNROLL
      for (int i = 0; i < kTermsInGroup; ++i) {
        sum = thread_.IsOdd(masks.masks[i]) ? sum - angles[i] : sum + angles[i];
      }
    }
    const Amplitude phasor = thread_.Phasor(sum);
    KETSTREAM_UNROLL
    for (int i = 0; i < kWindowSize; ++i) {
      const bool odd = (op.amplitudes >> i & 1U) != 0;
      window_[i] = window_[i] * Amplitude{phasor.re, odd ? -phasor.im : phasor.im};
    }
  }

  KETSTREAM_INTERPRETER void Table(size_t word) {
    KETSTREAM_UNROLL
    for (int i = 0; i < kWindowSize; i += 2) {
      const auto [a, b, c, d] = thread_.Numbers(word + 2 * i);
      window_[i] = window_[i] * Amplitude{a, b};
      window_[i + 1] = window_[i + 1] * Amplitude{c, d};
    }
  }

  const Thread& thread_;
  const TermMasks* terms_;
  Window& window_;
};

// Calls `visit(i, address)` for each amplitude of the thread whose own address is `first`.
template <typename Visit>
KETSTREAM_INTERPRETER void ForAddresses(const Columns columns, uint32_t first, Visit visit) {
  // In Gray's order, each address is one step from the last.
  KETSTREAM_UNROLL
  for (int i = 0; i < kWindowSize; ++i) {
    const int bit =
        i % 2 != 0 ? 0 : 1 + static_cast<int>(i % 4 == 0) + static_cast<int>(i % 8 == 0);
    if (i > 0) first ^= columns[bit];
    visit(i ^ i >> 1, first);
  }
}

}  // namespace ketstream::kernels::circuit
