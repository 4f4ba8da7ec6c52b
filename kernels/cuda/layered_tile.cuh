// A block's tile of a layered state: how it is transformed, loaded and stored. layered_passes.h
// explains tiles, register qubits and sweeps.
#pragma once

#include "kernels/cuda/layered_phase.cuh"

namespace ketstream::kernels::cuda {

template <typename Real, Geometry kGeometry>
class Tile {
 public:
  static constexpr int kLast = kGeometry.last_stop();

  // One spare element in 17 frees the accesses of bank conflicts, whichever the register qubits
  // are.
  static constexpr int Padded(int index) { return index + (index >> kRegisterQubits); }
  using Exchange = std::array<Complex<Real>, Padded(1 << kGeometry.tile_bits())>;

  // `number` counts the batch's tiles.
  __device__ Tile(Exchange& exchange, const Pass& pass, uint32_t number)
      : exchange_(exchange),
        number_(number),
        gap_(kGeometry.sweep_begin > 0 ? pass.gap : 0),
        skipped_(kGeometry.sweep_begin > 0 ? pass.skipped : 0) {}

  __device__ Complex<Real>* values() { return values_.data(); }

  // Applies unscaled Hadamards to the sweep's bits, from the stop kAt to the sweep's other end.
  template <bool kUp, int kAt = kUp ? 0 : kLast>
  __device__ __forceinline__ void Sweep() {
#pragma unroll
    for (int bit = 0; bit < kRegisterQubits; ++bit) {
      const int at = kGeometry.lowest_register_qubit(kAt) + bit - kGeometry.sweep_begin;
      const bool own =
          at >= kAt * kRegisterQubits && at < kGeometry.sweep_end - kGeometry.sweep_begin;
      if (own && at >= skipped_) Butterflies(bit);
    }
    if constexpr (kAt != (kUp ? kLast : 0)) {
      constexpr int kNext = kUp ? kAt + 1 : kAt - 1;
      Move<kGeometry.lowest_register_qubit(kAt), kGeometry.lowest_register_qubit(kNext)>();
      Sweep<kUp, kNext>();
    }
  }

  // Changes the register qubits from the four at bit kFrom to the four at bit kTo.
  template <int kFrom, int kTo>
  __device__ __forceinline__ void Move() {
    // A thread writes the addresses that it read last, so no barrier is needed first.
    Complex<Real>* source = &exchange_[Padded(IndexInTile<kFrom>())];
#pragma unroll
    for (int i = 0; i < kRegisterAmplitudes; ++i) source[Padded(i << kFrom)] = values_[i];
    // Register qubits within the lowest nine bits trade amplitudes only within a warp.
    if constexpr (std::max(kFrom, kTo) <= 5) {
      __syncwarp();
    } else {
      __syncthreads();
    }
    const Complex<Real>* target = &exchange_[Padded(IndexInTile<kTo>())];
#pragma unroll
    for (int i = 0; i < kRegisterAmplitudes; ++i) values_[i] = target[Padded(i << kTo)];
  }

  // Reads the tile, with the register qubits at the sweep's upper end.
  __device__ __forceinline__ void Load(const Complex<Real>* states) {
    constexpr int kLowest = kGeometry.lowest_register_qubit(kLast);
    const Complex<Real>* first = states + First<kLowest>();
#pragma unroll
    for (int i = 0; i < kRegisterAmplitudes; ++i) values_[i] = *Amplitude<kLowest>(first, i);
  }

  // Writes the tile, whose lowest register qubit is kLowest. With kFinal, no later pass looks for
  // it in the cache.
  template <int kLowest, bool kFinal>
  __device__ __forceinline__ void Store(int64_t rows, Complex<Real>* states) {
    // From bit 3 up, eight neighbouring threads store neighbouring amplitudes.
    if constexpr (kLowest < 3) {
      Move<kLowest, kRegisterQubits>();
      Store<kRegisterQubits, kFinal>(rows, states);
    } else {
      constexpr int kQubits = kGeometry.whole_qubits > 0 ? kGeometry.whole_qubits : kRegisterQubits;
      constexpr int kPadding = std::max(kRegisterQubits - kQubits, 0);
      const int64_t first = First<kLowest>();
      if (kPadding > 0 && (first & (kRegisterAmplitudes - 1)) >> kQubits != 0) return;
      const int64_t left = (rows << kGeometry.row_bits) - first;
      const auto count = static_cast<int>(min(left, int64_t{kRegisterAmplitudes << kLowest}));
      Complex<Real>* out = states + (kPadding == 0 ? first
                                                   : (first >> kRegisterQubits << kQubits) +
                                                         first % kRegisterAmplitudes);
#pragma unroll
      for (int i = 0; i < kRegisterAmplitudes; ++i) {
        if constexpr (kFinal) {
          StoreLast(Amplitude<kLowest>(out, i), values_[i]);
        } else if (kGeometry.rows() == 1 || i << kLowest < count) {
          *Amplitude<kLowest - kPadding>(out, i) = values_[i];
        }
      }
    }
  }

 private:
  // Where in the tile this thread's first amplitude is.
  template <int kLowest>
  static __device__ int IndexInTile() {
    const int thread = threadIdx.x;
    return (thread >> kLowest << (kLowest + kRegisterQubits)) | (thread & ((1 << kLowest) - 1));
  }

  // The index in the batch of this thread's first amplitude. The tile's number fills the bits that
  // are outside the tile.
  template <int kLowest>
  __device__ int64_t First() const {
    constexpr int kLow = kGeometry.sweep_begin;
    const int in_tile = IndexInTile<kLowest>();
    const int64_t tile = number_;
    const int64_t high = (tile >> gap_ << (kGeometry.tile_bits() - kLow)) | in_tile >> kLow;
    return (high << gap_ | (tile & ((1 << gap_) - 1))) << kLow | (in_tile & ((1 << kLow) - 1));
  }

  // The thread's i-th amplitude. A stride of at most 2^30 bytes makes this one instruction.
  template <int kLowest, typename Element>
  __device__ Element* Amplitude(Element* first, int i) const {
    const uint32_t stride = sizeof(Element) << (kLowest + gap_);
    using Byte = std::conditional_t<std::is_const_v<Element>, const char, char>;
    return reinterpret_cast<Element*>(reinterpret_cast<Byte*>(first) + uint64_t{stride} * i);
  }

  __device__ __forceinline__ void Butterflies(int bit) {
#pragma unroll
    for (int i = 0; i < kRegisterAmplitudes; ++i) {
      if ((i >> bit & 1) != 0) continue;
      const Complex<Real> zero = values_[i];
      const Complex<Real> one = values_[i | 1 << bit];
      values_[i] = zero + one;
      values_[i | 1 << bit] = zero - one;
    }
  }

  Exchange& exchange_;
  uint32_t number_;
  int gap_;
  int skipped_;
  std::array<Complex<Real>, kRegisterAmplitudes> values_;
};

}  // namespace ketstream::kernels::cuda
