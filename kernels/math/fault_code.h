// A bad value's row, column and kind in 64 bits, which host and device code can both make.
#pragma once

#include <cstdint>

namespace ketstream::kernels {

enum class FaultKind : uint8_t {
  kNotFinite,
  kZeroNorm,
  kBadIndex,
  kBadBit,
  kPhaseOverflow,
  kOutOfDomain,
  kNotUnit
};

// Ordered by row, then column: a minimum over all threads is the batch's first fault.
using Fault = uint64_t;
inline constexpr Fault kNoFault = ~Fault{0};

constexpr Fault MakeFault(int64_t row, int64_t column, FaultKind kind) {
  return static_cast<Fault>(row) << 33U | static_cast<Fault>(column) << 3U |
         static_cast<Fault>(kind);
}
constexpr int64_t RowOf(Fault fault) { return static_cast<int64_t>(fault >> 33U); }
constexpr int64_t ColumnOf(Fault fault) { return static_cast<int64_t>(fault >> 3U & 0x3FFFFFFFU); }
constexpr FaultKind KindOf(Fault fault) { return static_cast<FaultKind>(fault & 7U); }

}  // namespace ketstream::kernels
