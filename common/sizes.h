// Arithmetic on sizes, for host and device code.
#pragma once

#include <cstdint>
#include <type_traits>

namespace ketstream {

template <typename Integer>
constexpr Integer CeilDiv(Integer count, std::type_identity_t<Integer> unit) {
  return (count + unit - 1) / unit;
}

constexpr uint64_t RoundUp(uint64_t bytes, uint64_t unit) { return CeilDiv(bytes, unit) * unit; }

// Lays arrays out one after another in a block.
class Offsets {
 public:
  // Returns the array's offset.
  constexpr uint64_t Add(uint64_t bytes) {
    if (bytes == 0) return 0;
    end_ = RoundUp(end_, 256) + bytes;
    return end_ - bytes;
  }

  constexpr uint64_t end() const { return end_; }

 private:
  uint64_t end_ = 0;
};

}  // namespace ketstream
