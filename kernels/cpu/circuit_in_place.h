// Applies an op of matrices or a flip to a thread's 16 amplitudes where they lie in the exchange,
// and takes its matrix elements. It computes what Interpreter and Prober do. Those keep all 16
// amplitudes in registers, which a GPU has and a CPU hasn't. So this takes a pair at a time or, in
// a layer, a *quartet*: four amplitudes that differ in the lower two register qubits, or the upper
// two.
#pragma once

#include "kernels/cpu/circuit_threads.h"

#define KETSTREAM_UNROLL_QUARTET _Pragma("GCC unroll 4")

namespace ketstream::kernels::cpu {

template <typename Real>
class InPlace {
 public:
  using Number = Threads<Real>::Number;
  using Amplitude = Complex<Number>;
  using Kind = circuit::Op::Kind;

  // For the lower and the upper two register qubits, the offset of each of a quartet's amplitudes.
  // Offsets count bytes, and are combined by exclusive-or.
  using Offsets = std::array<std::array<size_t, 4>, 2>;

  static constexpr bool Takes(const circuit::Op& op) {
    return !op.has_gadgets() && !op.is(Kind::kTable);
  }

  // `own` is the offset of the thread's first amplitude.
  InPlace(const Threads<Real>& thread, const circuit::Op& op, const Offsets& offsets, size_t own)
      : thread_(thread), op_(op), offsets_(offsets), own_(own) {}

  // In a forward pass `cotangents` is null, and there is no probe.
  void Run(Amplitude* states, Amplitude* cotangents, uint32_t probe) const {
    if (op_.has_controls()) return RunControlled(states, cotangents, probe);
    const bool is_mirror = op_.is(Kind::kMirrorLayer);
    if (probe != circuit::kNoProbes) {
      AddDiagonals(states, cotangents, probe);
      if (!is_mirror) AddOffDiagonals<true>(states, cotangents, probe);
    }
    for (int side = 0; side < (cotangents != nullptr ? 2 : 1); ++side)
      ApplyLayer(side == 0 ? states : cotangents);
    if (probe != circuit::kNoProbes && is_mirror) AddOffDiagonals<false>(states, cotangents, probe);
  }

 private:
  // When a half of the layer multiplies the amplitudes by the layer's table.
  enum class Table : uint8_t { kNone, kFirst, kLast };
  using Quartet = std::array<Amplitude, 4>;

  static Amplitude& At(Amplitude* tile, size_t offset) {
    return *reinterpret_cast<Amplitude*>(reinterpret_cast<std::byte*>(tile) + offset);
  }
  static Amplitude Copy(const Amplitude& amplitude) { return {amplitude.re, amplitude.im}; }

  void ApplyLayer(Amplitude* tile) const {
    if (op_.is(Kind::kMirrorLayer)) {
      Half<0, true, Table::kFirst>(tile);
      if (op_.layer_targets() / 4 != 0) Half<1, true, Table::kNone>(tile);
    } else if (op_.is(Kind::kRealLayer)) {
      if (op_.layer_targets() % 4 != 0) Half<0, true, Table::kNone>(tile);
      Half<1, true, Table::kLast>(tile);
    } else {
      if (op_.layer_targets() % 4 != 0) Half<0, false, Table::kNone>(tile);
      Half<1, false, Table::kLast>(tile);
    }
  }

  // Calls `visit` with the offsets of each pair that meets the controls on register qubits.
  template <typename Visit>
  void ForPairs(Visit visit) const {
    const uint32_t target = op_.target();
    const size_t across = offsets_[target / 2][1U << target % 2];
    // 16 bits for each register qubit: the amplitudes in which it is 0.
    constexpr uint64_t kZeros = 0x00FF'0F0F'3333'5555;
    for (uint64_t left = op_.active_amplitudes() & kZeros >> 16 * target; left != 0;
         left &= left - 1) {
      const int i = std::countr_zero(left);
      const size_t zero = own_ ^ offsets_[0][i % 4] ^ offsets_[1][i / 4];
      visit(zero, zero ^ across);
    }
  }

  void RunControlled(Amplitude* states, Amplitude* cotangents, uint32_t probe) const {
    const uint32_t idle = thread_.IdleLanes(op_);
    if (idle == Threads<Real>::kAllLanes) return;
    const auto is_idle = Threads<Real>::MaskOf(idle) != 0;
    if (probe != circuit::kNoProbes) {
      const std::array<Number, 4> sums = ElementsOfPairs(states, cotangents);
      for (size_t k = 0; k < sums.size(); ++k)
        thread_.elements[probe - thread_.first_probe + k].sum += is_idle ? Number{} : sums[k];
    }
    const auto set = [&](Amplitude& own, const Amplitude& changed) {
      own.re = is_idle ? own.re : changed.re;
      own.im = is_idle ? own.im : changed.im;
    };
    const auto* matrix = reinterpret_cast<const Number*>(thread_.coefficients + op_.offset());
    for (int side = 0; side < (cotangents != nullptr ? 2 : 1); ++side) {
      Amplitude* tile = side == 0 ? states : cotangents;
      ForPairs([&, is_flip = !op_.is_controlled_matrix()](size_t zero, size_t one) {
        const Amplitude x = Copy(At(tile, zero));
        const Amplitude y = Copy(At(tile, one));
        const auto times = [&](const Number* m) {
          return Amplitude{m[0] * x.re - m[1] * x.im + m[2] * y.re - m[3] * y.im,
                           m[0] * x.im + m[1] * x.re + m[2] * y.im + m[3] * y.re};
        };
        if (is_flip) {
          set(At(tile, zero), y);
          set(At(tile, one), x);
        } else {
          set(At(tile, zero), times(matrix));
          set(At(tile, one), times(matrix + 4));
        }
      });
    }
  }

  // The matrix elements of |0><0|, |1><1|, X and Y on a controlled op's target.
  std::array<Number, 4> ElementsOfPairs(Amplitude* states, Amplitude* cotangents) const {
    std::array<Number, 4> sums = {};
    ForPairs([&](size_t zero, size_t one) {
      const Amplitude& a = At(cotangents, zero);
      const Amplitude& b = At(cotangents, one);
      const Amplitude& x = At(states, zero);
      const Amplitude& y = At(states, one);
      sums[0] += a.re * x.im - a.im * x.re;
      sums[1] += b.re * y.im - b.im * y.re;
      sums[2] += a.re * y.im - a.im * y.re + b.re * x.im - b.im * x.re;
      sums[3] += b.re * x.re + b.im * x.im - a.re * y.re - a.im * y.im;
    });
    return sums;
  }

  // ((1, a), (b, 1)), with a and b at `m`.
  template <bool kReal>
  static void Mix(const Number* m, Amplitude& zero, Amplitude& one) {
    const Amplitude x = Copy(zero);
    const Amplitude y = Copy(one);
    if constexpr (kReal) {
      zero = {x.re + m[0] * y.re, x.im + m[0] * y.im};
      one = {y.re + m[1] * x.re, y.im + m[1] * x.im};
    } else {
      zero = {x.re + m[0] * y.re - m[1] * y.im, x.im + m[0] * y.im + m[1] * y.re};
      one = {y.re + m[2] * x.re - m[3] * x.im, y.im + m[2] * x.im + m[3] * x.re};
    }
  }

  // Applies the matrices of the lower two register qubits or, with kUpper 1, of the upper two.
  template <int kUpper, bool kReal, Table kTable>
  void Half(Amplitude* tile) const {
    constexpr size_t kOfQubit = kReal ? 2 : 4;
    const auto* first = reinterpret_cast<const Number*>(thread_.coefficients + op_.offset());
    const Number* m = first + 2 * kUpper * kOfQubit;
    const bool mixes = (op_.layer_targets() >> 2 * kUpper) % 4 != 0;
    const std::array<size_t, 4> within = offsets_[kUpper];
    for (size_t quartet = 0; quartet < 4; ++quartet) {
      const size_t own = own_ ^ offsets_[1 - kUpper][quartet];
      const auto scaled = [&](const Amplitude& amplitude, size_t k) {
        const Number* entry = first + circuit::kRegisterQubits * kOfQubit +
                              2 * (kUpper != 0 ? 4 * k + quartet : 4 * quartet + k);
        return amplitude * Amplitude{entry[0], entry[1]};
      };
      Quartet four;
      KETSTREAM_UNROLL_QUARTET
      for (size_t k = 0; k < 4; ++k) {
        four[k] = Copy(At(tile, own ^ within[k]));
        if (kTable == Table::kFirst) four[k] = scaled(four[k], k);
      }
      if (kTable == Table::kNone || mixes) {
        Mix<kReal>(m, four[0], four[1]);
        Mix<kReal>(m, four[2], four[3]);
        Mix<kReal>(m + kOfQubit, four[0], four[2]);
        Mix<kReal>(m + kOfQubit, four[1], four[3]);
      }
      KETSTREAM_UNROLL_QUARTET
      for (size_t k = 0; k < 4; ++k) {
        if (kTable == Table::kLast) four[k] = scaled(four[k], k);
        Amplitude& to = At(tile, own ^ within[k]);
        to.re = four[k].re;
        to.im = four[k].im;
      }
    }
  }

  // Adds to two of a register qubit's four probes, from the one at `which` on.
  void Add(uint32_t probe, int bit, int which, Number first, Number second) const {
    if ((op_.layer_targets() >> bit & 1U) == 0) return;
    const uint32_t earlier = std::popcount(op_.layer_targets() % (1U << bit));
    auto* own = thread_.elements + (probe - thread_.first_probe) +
                circuit::kProbesOfQubit * earlier + which;
    own[0].sum += first;
    own[1].sum += second;
  }

  // The matrix elements of |0><0| and |1><1|.
  void AddDiagonals(Amplitude* states, Amplitude* cotangents, uint32_t probe) const {
    std::array<std::array<Number, 4>, 2> sums = {};
    KETSTREAM_UNROLL_QUARTET
    for (size_t upper = 0; upper < 4; ++upper) {
      KETSTREAM_UNROLL_QUARTET
      for (size_t lower = 0; lower < 4; ++lower) {
        const size_t offset = own_ ^ offsets_[1][upper] ^ offsets_[0][lower];
        const Amplitude& x = At(states, offset);
        const Amplitude& a = At(cotangents, offset);
        const Number element = a.re * x.im - a.im * x.re;
        sums[0][lower] = upper == 0 ? element : sums[0][lower] + element;
        sums[1][upper] = lower == 0 ? element : sums[1][upper] + element;
      }
    }
    KETSTREAM_UNROLL_QUARTET
    for (int bit = 0; bit < circuit::kRegisterQubits; ++bit) {
      const std::array<Number, 4>& own = sums[bit / 2];
      Add(probe, bit, 0, own[0] + own[2 - bit % 2], own[3] + own[1 + bit % 2]);
    }
  }

  // The matrix elements of X, if they are wanted, and of Y.
  template <bool kWithX>
  void AddOffDiagonals(Amplitude* states, Amplitude* cotangents, uint32_t probe) const {
    for (int upper = 0; upper < 2; ++upper) {
      if ((op_.layer_targets() >> 2 * upper) % 4 == 0) continue;
      const std::array<size_t, 4> within = offsets_[upper];
      // For each of the two qubits, the sums over the amplitudes in which it is 0 and 1.
      std::array<std::array<Number, 2>, 2> of_y = {};
      std::array<Number, 2> of_x = {};
      for (const size_t quartet : offsets_[1 - upper]) {
        Quartet four;
        KETSTREAM_UNROLL_QUARTET
        for (size_t k = 0; k < 4; ++k) four[k] = Copy(At(states, own_ ^ quartet ^ within[k]));
        KETSTREAM_UNROLL_QUARTET
        for (size_t k = 0; k < 4; ++k) {
          const Amplitude a = Copy(At(cotangents, own_ ^ quartet ^ within[k]));
          KETSTREAM_UNROLL_QUARTET
          for (size_t bit = 0; bit < 2; ++bit) {
            const Amplitude& other = four[k ^ 1U << bit];
            Number& y = of_y[bit][k >> bit & 1U];
            y = y + a.re * other.re + a.im * other.im;
            if (kWithX) of_x[bit] += a.re * other.im - a.im * other.re;
          }
        }
      }
      Add(probe, 2 * upper, 2, of_x[0], of_y[0][1] - of_y[0][0]);
      Add(probe, 2 * upper + 1, 2, of_x[1], of_y[1][1] - of_y[1][0]);
    }
  }

  const Threads<Real>& thread_;
  const circuit::Op op_;
  const Offsets& offsets_;
  const size_t own_;
};

}  // namespace ketstream::kernels::cpu
