// The two kinds of memory that an engine manages.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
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
};

using Bytes = PerSpace<uint64_t>;

constexpr uint64_t RoundUp(uint64_t bytes, uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

}  // namespace ketstream::server
