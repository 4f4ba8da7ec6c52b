// The Thread type of kernels/backend/interpreter.h and prober.h, on vectors.
#pragma once

#include "kernels/backend/prober.h"
#include "kernels/cpu/circuit_tiles.h"

namespace ketstream::kernels::cpu {

// GCC drops this attribute from an alias of a dependent type.
template <typename Element>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(kVectorBytes)));  // NOLINT(modernize-use-using)
};

// The thread with the same number in each of several tiles, one in each lane of a vector.
template <typename Real>
struct Threads {
  static constexpr int kLanes = kVectorBytes / sizeof(Real);
  static constexpr uint32_t kAllLanes = (1U << kLanes) - 1;
  using Number = VectorOf<Real>::Type;
  using Angle = VectorOf<Turns<Real>>::Type;
  struct alignas(kVectorBytes) Coefficient {
    Angle bits;
  };
  struct alignas(kVectorBytes) MatrixElement {
    Number sum;
  };

  std::array<Number, 4> FourCoefficients(uint32_t offset) const {
    const auto at = [&](uint32_t i) {
      return reinterpret_cast<Number>(coefficients[offset + i].bits);
    };
    return {at(0), at(1), at(2), at(3)};
  }

  Complex<Number> Phasor(const Angle& angles) const {
    const auto each = std::bit_cast<std::array<Turns<Real>, kLanes>>(angles);
    std::array<Real, kLanes> re;
    std::array<Real, kLanes> im;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Complex<Real> phasor = kernels::Phasor<Real>(each[lane]);
      re[lane] = phasor.re;
      im[lane] = phasor.im;
    }
    return {std::bit_cast<Number>(re), std::bit_cast<Number>(im)};
  }

  // SumOf and Pick look only at the thread's number. Unlike on a GPU, the bits of each lane's tile
  // have been applied to the coefficients already.
  Angle SumOf(const circuit::GadgetGroup& group) const {
    const Angle sum = coefficients[group.offset + (number >> group.shift & group.field)].bits;
    return circuit::IsOdd(number & group.signs) ? -sum : sum;
  }
  Complex<Number> Pick(uint32_t offset, int bit) const {
    const Coefficient* own = coefficients + offset + 2 * (number >> bit & 1U);
    return {reinterpret_cast<Number>(own[0].bits), reinterpret_cast<Number>(own[1].bits)};
  }

  // Only a table's probes come here, since circuit_in_place.h has the other ops of matrices.
  void Add(uint32_t probe, const std::array<Number, 16>& sums, uint32_t /*fours*/,
           const circuit::Op& /*op*/) const {
    for (const Number& each : sums) elements[probe++ - first_probe].sum += each;
  }

  // AddSigned looks only at the thread's number too. The tiles' signs are applied when the sums are
  // stored.
  void AddSigned(circuit::ProbeRange probes, const Number& sum) const {
    for (uint32_t i = probes.begin; i < probes.end; ++i)
      elements[i - first_probe].sum += circuit::IsOdd(number & probe_masks[i]) ? -sum : sum;
  }

  // All ones in each lane whose bit is set.
  static Angle MaskOf(uint32_t lanes) {
    Angle numbers = {};
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = 1U << lane;
    return reinterpret_cast<Angle>((numbers & lanes) != 0);
  }

  // A bit for each lane whose position doesn't meet the op's controls.
  uint32_t IdleLanes(const circuit::Op& op) const {
    constexpr unsigned kBits = circuit::kThreadBits;
    if (((number ^ op.control_values()) & op.control_mask()) % (1U << kBits) != 0) return kAllLanes;
    uint32_t idle = 0;
    for (int lane = 0; op.control_mask() >> kBits != 0 && lane < kLanes; ++lane)
      idle |= ((tiles[lane] ^ op.control_values() >> kBits) & op.control_mask() >> kBits) != 0
                  ? 1U << lane
                  : 0;
    return idle;
  }

  Coefficient* coefficients;
  MatrixElement* elements;
  uint32_t first_probe;
  const uint32_t* probe_masks;
  // For each lane, the number of its tile within its row.
  std::array<uint32_t, kLanes> tiles;
  uint32_t number;
};

}  // namespace ketstream::kernels::cpu
