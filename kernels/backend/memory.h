// The two kinds of memory that an engine manages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "common/sizes.h"

namespace ketstream::kernels {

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

// Lays arrays out one after another, in one block of each space.
class Layout {
 public:
  // Returns the array's offset.
  uint64_t Add(Space space, uint64_t bytes) { return offsets_[space].Add(bytes); }

  Bytes size() const { return {offsets_.host.end(), offsets_.device.end()}; }

 private:
  PerSpace<Offsets> offsets_;
};

}  // namespace ketstream::kernels
