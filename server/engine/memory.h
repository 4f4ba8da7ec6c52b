// The two kinds of memory that an engine manages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace ketstream::server {

enum class Space : uint8_t { kHost, kDevice };
inline constexpr std::array kSpaces = {Space::kHost, Space::kDevice};

constexpr std::string_view NameOf(Space space) { return space == Space::kHost ? "host" : "device"; }

template <typename T>
struct PerSpace {
  T host = {};
  T device = {};

  T& operator[](Space space) { return space == Space::kHost ? host : device; }
  const T& operator[](Space space) const { return space == Space::kHost ? host : device; }
  bool operator==(const PerSpace&) const = default;
};

using Bytes = PerSpace<uint64_t>;

// Memory with shared ownership. Aliasing pointers keep the whole of a block or region alive.
using Memory = std::shared_ptr<std::byte>;

inline Memory Within(const Memory& whole, uint64_t offset) { return {whole, whole.get() + offset}; }

struct Buffer {
  Memory data;
  Space space = Space::kHost;
};

constexpr uint64_t RoundUp(uint64_t bytes, uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// Lays arrays out one after another, in one block of each space.
class Layout {
 public:
  // Returns the array's offset.
  uint64_t Add(Space space, uint64_t bytes) {
    const uint64_t offset = RoundUp(size_[space], 256);
    if (bytes > 0) size_[space] = offset + bytes;
    return bytes > 0 ? offset : 0;
  }

  const Bytes& size() const { return size_; }

 private:
  Bytes size_;
};

}  // namespace ketstream::server
