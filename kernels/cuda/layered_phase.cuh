// The diagonal D of the layered family, for the amplitudes that a thread holds.
//
// Within a thread the phase is a quadratic in the four register qubits. Its constant and four
// linear coefficients depend on the thread, and cost five phasors. Its six quadratic ones belong to
// the row. The 16 values then follow by multiplication.
#pragma once

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/layered_passes.h"
#include "kernels/math/phase.h"

namespace ketstream::kernels::cuda {

inline constexpr int kRegisterAmplitudes = 1 << kRegisterQubits;
inline constexpr int kRegisterPairs = kRegisterQubits * (kRegisterQubits - 1) / 2;

// D for one thread's amplitudes, in few enough registers to be kept from layer to layer.
template <typename Real>
struct Diagonal {
  Complex<Real> first;
  std::array<Complex<Real>, kRegisterQubits> linear;
  const Complex<Real>* quadratic;

  // Stops the compiler from keeping products of the factors across a loop, where they would spill.
  __device__ __forceinline__ void Forget() { asm volatile("" : "+d"(first.re), "+d"(first.im)); }

  // Multiplies `values` by D or, with kOnOnes, sets them to it.
  template <bool kOnOnes, int kBits = kRegisterQubits>
  __device__ __forceinline__ void Apply(Complex<Real>* values) const {
    if constexpr (kBits == 0) {
      *values = kOnOnes ? first : *values * first;
    } else {
      // Setting the top bit multiplies by its linear factor, and each lower bit's linear factor by
      // their quadratic one. Depth first, so that few factors are alive at a time.
      constexpr int kTop = kBits - 1;
      Apply<kOnOnes, kTop>(values);
      Diagonal upper = {first * linear[kTop], linear, quadratic};
#pragma unroll
      for (int i = 0; i < kTop; ++i) {
        upper.linear[i] = linear[i] * quadratic[kTop * (kTop - 1) / 2 + i];
      }
      upper.template Apply<kOnOnes, kTop>(values + (1 << kTop));
    }
  }
};

// A sum of terms, each of which a bit selects. Multiplying by the bit, a 32-bit half at a time,
// takes one instruction a half: fewer than a branch, a selection or a full multiplication.
template <typename Angle>
class SelectedSum {
 public:
  __device__ __forceinline__ void Add(Angle term, uint32_t bit) {
    if constexpr (sizeof(Angle) == sizeof(uint32_t)) {
      low_ += term * bit;
    } else {
      low_ += uint64_t{static_cast<uint32_t>(term)} * bit;
      high_ += static_cast<uint32_t>(term >> 32U) * bit;
    }
  }
  __device__ __forceinline__ Angle total() const {
    return low_ + static_cast<Angle>(uint64_t{high_} << 32U);
  }

 private:
  Angle low_ = 0;
  uint32_t high_ = 0;
};

// One row's phase within a tile. The threads that share the row, its team, fill this together.
// Bits are numbered as in the tile, and those that the tile fixes come after its own.
template <typename Real, Geometry kGeometry>
class alignas(16) RowPhase {
 public:
  static constexpr int kTeamBits = kGeometry.row_bits - kRegisterQubits;
  static constexpr int kTeam = 1 << kTeamBits;

  // Every thread of the block calls this once, then Synchronise, FillBits and Synchronise again.
  __device__ __forceinline__ void FillTerms(const Shape& shape, const Layered& family,
                                            RealInput input, int64_t row, int gap,
                                            Reporter report) {
    const int n = kWhole ? kGeometry.whole_qubits : shape.qubits;
    const int member = Member();
    // Term t couples bit t % n to the one t / n further round a ring, which names each pair once.
    const auto fill_term = [&](int t, auto on_fault) {
      const int a = t % n;
      const int b = a + t / n - (a + t / n < n ? 0 : n);
      terms_[a][b] = terms_[b][a] = TermOf<Real>(n, shape.columns, family, input, row,
                                                 IndexBit(a, gap), IndexBit(b, gap), on_fault);
    };
    // With no atomics between them, a thread's loads are all in flight at once.
    bool bad = false;
    ForShare<kMaxBits*(kMaxBits + 1) / 2>(member, n * (n + 1) / 2, [&](int t) {
      fill_term(t, [&](Fault /*fault*/) { bad = true; });
    });
    if (bad) ReportRow(shape, family, input, row, report);
  }

  // `piece` is the tile's number within its row, and `lowest` is the lowest register qubit where D
  // will be applied. Only one warp has work here, and kWarpOffset gives it to another.
  template <int kWarpOffset = 0>
  __device__ __forceinline__ void FillBits(const Shape& shape, const Layered& family,
                                           uint32_t piece, int lowest) {
    const int n = kWhole ? kGeometry.whole_qubits : shape.qubits;
    const int member = Member() ^ kWarpOffset * kWarp;
    const auto phase_of = [&](int bit) {
      return PhaseOfBit(family, terms_[bit].data(), n, bit, kTileBits, piece);
    };
    if constexpr (kWhole) {
      ForShare<kMaxBits>(member, n, [&](int bit) {
        const BitPhase<Angle> phase = phase_of(bit);
        linear_[bit] = phase.linear;
        constants_[bit] = phase.constant;
      });
    } else if (member < kWarp) {
      BitPhase<Angle> phase = member < n ? phase_of(member) : BitPhase<Angle>{};
      linear_[member] = phase.linear;
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        phase.constant += __shfl_xor_sync(~0U, phase.constant, distance);
      }
      if (member == 0) constants_[0] = phase.constant;
    }
    // From the last member down, because the first ones are busy with the bits.
    ForShare<kRegisterPairs>(kTeam - 1 - member, kRegisterPairs,
                             [&](int pair) { FillPhasor(family, kTeam > 1 ? lowest : 0, pair); });
  }

  static __device__ void Synchronise() {
    if constexpr (kTeam > 1) __syncthreads();
  }

  // This thread's D times `scale`, for the register qubits that FillBits was given.
  template <int kLowest>
  __device__ __forceinline__ Diagonal<Real> OwnDiagonal(const Layered& family, Real scale) const {
    constexpr auto kBitOf = [](int j) { return j < kLowest ? j : j + kRegisterQubits; };
    const uint32_t member = Member();

    Angle base = kWhole ? 0 : constants_[0];
    if (kWhole && family.centred) {
#pragma unroll
      for (int bit = 0; bit < kMaxBits; ++bit) base += constants_[bit];
    }
    const auto factor = QuadraticScale<Angle>(family);
    SelectedSum<Angle> own_linear;
    SelectedSum<Angle> quadratic;
    std::array<SelectedSum<Angle>, kRegisterQubits> couplings;
#pragma unroll
    for (int j = 0; j < kTeamBits; ++j) {
      const uint32_t bit = member >> j & 1U;
      const auto& terms = terms_[kBitOf(j)];
      SelectedSum<Angle> below;
#pragma unroll
      for (int k = 0; k < j; ++k) below.Add(terms[kBitOf(k)], member >> k & 1U);
      if (j > 0) quadratic.Add(below.total(), bit);
      own_linear.Add(linear_[kBitOf(j)], bit);
#pragma unroll
      for (int i = 0; i < kRegisterQubits; ++i) couplings[i].Add(terms[kLowest + i], bit);
    }
    base += own_linear.total() + factor * quadratic.total();

    std::array<Complex<Real>, kRegisterQubits> linear = {};
#pragma unroll
    for (int i = 0; i < std::min(+kRegisterQubits, +kMaxBits); ++i) {
      linear[i] = Phasor<Real>(linear_[kLowest + i] + factor * couplings[i].total());
    }
    return {Phasor<Real>(base) * scale, linear, phasors_.data()};
  }

 private:
  using Angle = Turns<Real>;
  static constexpr bool kWhole = kGeometry.whole_qubits > 0;
  static constexpr int kMaxBits = kWhole ? kGeometry.whole_qubits : kMaxQubits;
  static constexpr int kTileBits = kWhole ? kMaxBits : kGeometry.row_bits;
  // Lets a thread read 16 bytes of terms at a time.
  static constexpr int kStride = (kMaxBits + 3) / 4 * 4;

  static __device__ int Member() { return threadIdx.x & (kTeam - 1); }

  // Calls `body` with this member's share of the numbers below `count`, which is at most kMax.
  template <int kMax, typename Body>
  static __device__ __forceinline__ void ForShare(int member, int count, Body body) {
#pragma unroll
    for (int i = 0; i < (kMax + kTeam - 1) / kTeam; ++i) {
      if (member + i * kTeam < count) body(member + i * kTeam);
    }
  }

  static __device__ int IndexBit(int bit, int gap) {
    if (kGeometry.sweep_begin == 0 || bit < kGeometry.sweep_begin) return bit;
    if (bit < kGeometry.row_bits) return bit + gap;
    return bit < kGeometry.row_bits + gap ? bit - kGroupBits : bit;
  }

  __device__ __forceinline__ void FillPhasor(const Layered& family, int lowest, int pair) {
    const int high = 1 + (pair >= 1 ? 1 : 0) + (pair >= 3 ? 1 : 0);
    const int low = pair - high * (high - 1) / 2;
    const Angle term = high < kMaxBits ? terms_[lowest + high][lowest + low] : 0;
    phasors_[pair] = Phasor<Real>(QuadraticScale<Angle>(family) * term);
  }

  static __device__ __forceinline__ void ReportRow(const Shape& shape, const Layered& family,
                                                   RealInput input, int64_t row, Reporter report) {
#pragma unroll 1
    for (int i = 0; i < shape.qubits * shape.qubits; ++i) {
      TermOf<Real>(shape.qubits, shape.columns, family, input, row, i / shape.qubits,
                   i % shape.qubits, report);
    }
  }

  std::array<std::array<Angle, kStride>, kMaxBits> terms_;
  std::array<Angle, kStride> linear_;
  std::array<Angle, kStride> constants_;
  // The spare one puts neighbouring rows in different memory banks.
  std::array<Complex<Real>, kRegisterPairs + 1> phasors_;
};

}  // namespace ketstream::kernels::cuda
