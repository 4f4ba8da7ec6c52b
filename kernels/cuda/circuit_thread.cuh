// What a GPU thread does in any kernel that runs a circuit's pass.
#pragma once

#include <algorithm>

#include "kernels/backend/interpreter.h"
#include "kernels/cuda/families.cuh"
#include "kernels/math/turns.h"

namespace ketstream::kernels::cuda {

inline constexpr int kTileThreads = 1 << circuit::kThreadBits;

// The number of blocks for so many of a stage's tiles. A short row counts as a tile, and several
// share a block.
constexpr int64_t BlocksFor(int64_t tiles, int qubits) {
  return Tiles(tiles, std::max(circuit::kTileBits - circuit::PaddedQubits(qubits), 0));
}

template <typename Coefficient>
struct alignas(16) Four {
  std::array<Coefficient, 4> coefficients;
};

template <typename Real>
struct Thread {
  using Number = Real;
  using Angle = Turns<Real>;

  __device__ std::array<Real, 4> FourCoefficients(size_t offset) const {
    const Four<Real> four = *reinterpret_cast<const Four<Real>*>(coefficients + offset);
    return four.coefficients;
  }
  __device__ Angle SumOf(const circuit::GadgetGroup group) const {
    const auto sum =
        std::bit_cast<Angle>(coefficients[group.offset + (position >> group.shift & group.field)]);
    return circuit::IsOdd(position & group.signs) ? -sum : sum;
  }
  __device__ static Complex<Real> Phasor(Angle angle) { return kernels::Phasor<Real>(angle); }
  __device__ Complex<Real> Pick(uint32_t offset, int bit) const {
    return reinterpret_cast<const Complex<Real>*>(coefficients + offset)[position >> bit & 1U];
  }

  template <typename Registers, typename Change>
  __device__ __forceinline__ void Where(const circuit::Op& op, Registers& /*registers*/,
                                        Change change) const {
    if ((position & op.control_mask()) == op.control_values()) change();
  }

  const Real* coefficients;
  // The position, with the row's number in the bits above it. No mask has those bits.
  uint32_t position;
};

// Calls `visit(i, index)` for each of the thread's amplitudes that is among the first `total`.
template <typename Visit>
__device__ __forceinline__ void ForAmplitudes(const circuit::Order& order, uint32_t mask,
                                              uint32_t tile, int qubits, uint32_t total,
                                              Visit visit) {
  // The tile's number fills the bits that are outside it.
  uint32_t first = tile << circuit::kContiguousQubits;
#pragma unroll
  for (int k = 0; k < circuit::kTileBits; ++k, mask &= mask - 1) {
    if (k >= circuit::kContiguousQubits) first += first & (mask | -mask);
  }
#pragma unroll
  for (int k = 0; k < circuit::kThreadBits; ++k) first |= (threadIdx.x >> k & 1U) << order[k];
  // In a padded row the register qubits are bits of the row's number here, so a thread has 16 real
  // amplitudes or none.
  const int padding = circuit::PaddedQubits(qubits) - qubits;
  if (padding > 0) {
    if (first % circuit::kRegisterAmplitudes >> qubits != 0) return;
    first = first >> circuit::kRegisterQubits << qubits | first % circuit::kRegisterAmplitudes;
  }
#pragma unroll
  for (int i = 0; i < circuit::kRegisterAmplitudes; ++i) {
    uint32_t index = first;
#pragma unroll
    for (int k = 0; k < circuit::kRegisterQubits; ++k)
      index |= (i >> k & 1U) << (order[circuit::kThreadBits + k] - padding);
    if (index < total) visit(i, index);
  }
}

// Reads the thread's amplitudes for a pass's first round. Any that it lacks are zero.
class Loader {
 public:
  __device__ __forceinline__ Loader(const circuit::Pass& pass, uint32_t tile, int qubits,
                                    uint32_t total) {
    ForAmplitudes(pass.first, pass.mask, tile, qubits, total, [&](int i, uint32_t index) {
      indices_[i] = index;
      present_ |= 1U << i;
    });
  }

  // Under a condition, the loads would wait for each other.
  template <typename Real>
  __device__ __forceinline__ Complex<Real> From(const Complex<Real>* array, int i) const {
    const Complex<Real> amplitude = LoadPastL1(array + indices_[i]);
    return circuit::HasBit(present_, i) ? amplitude : Complex<Real>{};
  }

 private:
  std::array<uint32_t, circuit::kRegisterAmplitudes> indices_ = {};
  uint32_t present_ = 0;
};

template <typename Real>
__device__ __forceinline__ Complex<Real>& Exchanged(uint32_t address) {
  const uint32_t bytes = address / (circuit::kAddressUnit / sizeof(Complex<Real>));
  return *reinterpret_cast<Complex<Real>*>(SharedMemory<char>() + bytes);
}

// threadIdx.x, but what is made of it isn't kept in registers from round to round.
__device__ __forceinline__ uint32_t ThreadNumber() {
  uint32_t number = 0;  // NOLINT(misc-const-correctness): the assembly sets it.
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
  return number;
}

template <int kBarrier>
__device__ __forceinline__ void AwaitBarrier(uint32_t threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(kBarrier), "r"(threads) : "memory");
}

// Waits for the thread's team: the threads of the block that have the same row, and with which it
// trades amplitudes.
__device__ __forceinline__ void AwaitTeam(int qubits) {
  if (qubits <= circuit::kWarpQubits) return __syncwarp();
  const int bits = min(qubits - circuit::kRegisterQubits, circuit::kThreadBits);
  // A team has at least two warps, so a block has up to four. Barrier 0 is that of __syncthreads,
  // which another team may have reached already.
  static_assert(circuit::kTileBits - (circuit::kWarpQubits + 1) == 2);
  const uint32_t team = ThreadNumber() >> bits;
#if __CUDA_ARCH__ >= 1200
  // With the barrier's number in a register, a block takes all 16 of its barriers, and on sm_120
  // then runs alone. Other cards have enough, and these branches would cost them 3 to 6%.
  if (team < 2) return team == 0 ? AwaitBarrier<1>(1U << bits) : AwaitBarrier<2>(1U << bits);
  team == 2 ? AwaitBarrier<3>(1U << bits) : AwaitBarrier<4>(1U << bits);
#else
  asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "r"(1U << bits) : "memory");
#endif
}

// Reads a row's first coefficients into the L1 cache all at once, or the ops would wait for them
// one after another. A prefetch would stop at L2. The caller stores the result only so that the
// compiler keeps the reads.
template <typename Real>
__device__ __forceinline__ Real WarmCoefficients(const Thread<Real>& thread, int team_bits,
                                                 uint32_t coefficients) {
  constexpr uint32_t kSector = 32 / sizeof(Real);
  Real sum = 0;
#pragma unroll
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t offset = (i << team_bits | thread.position % (1U << team_bits)) * kSector;
    sum += offset < coefficients ? thread.coefficients[offset] : 0;
  }
  return sum;
}

template <typename Real>
constexpr int kExchangeBytes = sizeof(Complex<Real>) << circuit::kTileBits;

}  // namespace ketstream::kernels::cuda
