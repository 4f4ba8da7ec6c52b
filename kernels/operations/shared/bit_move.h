// Rearranges the bits of an amplitude's index, for host and device code.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/math/shape.h"

namespace ketstream::kernels {

// Moves some bits of an index to other places, and drops the rest. Bits that move equally far move
// together, so the usual orders take only a step or two.
class BitMove {
 public:
  void Add(int from, int to) {
    const int rotation = (to - from + 32) % 32;
    int step = 0;
    while (step < steps_ && int{rotations_[step]} != rotation) ++step;
    steps_ += step == steps_ ? 1 : 0;
    rotations_[step] = rotation;
    masks_[step] |= 1U << from;
  }

  KETSTREAM_INLINE uint32_t operator()(uint32_t index) const {
    uint32_t moved = 0;
    for (int step = 0; step < steps_; ++step) {
      const uint64_t shifted = uint64_t{index & masks_[step]} << rotations_[step];
      moved |= static_cast<uint32_t>(shifted | shifted >> 32U);
    }
    return moved;
  }

  // The same for several indices, in a loop that takes vectors.
  template <size_t kCount>
  KETSTREAM_INLINE std::array<uint32_t, kCount> operator()(
      const std::array<uint32_t, kCount>& indices) const {
    std::array<uint32_t, kCount> moved = {};
    for (int step = 0; step < steps_; ++step) {
      const uint32_t up = rotations_[step];
      for (size_t k = 0; k < kCount; ++k) {
        const uint32_t own = indices[k] & masks_[step];
        moved[k] |= own << up | own >> 1U >> (31 - up);
      }
    }
    return moved;
  }

 private:
  int steps_ = 0;
  std::array<uint32_t, kMaxQubits> masks_ = {};
  std::array<uint8_t, kMaxQubits> rotations_ = {};
};

}  // namespace ketstream::kernels
