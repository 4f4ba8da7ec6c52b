// Divides a layered encoding, (D H)^reps |0>, into passes over the state, which are launched one by
// one. H on every qubit is a fast Walsh-Hadamard transform, and D is a diagonal of phases.
//
// A block holds a tile of the state in registers, 16 amplitudes a thread. Those differ in four
// adjacent bits of the index, the *register qubits*, on which butterflies need no memory. Changing
// them costs one trip through shared memory. A *sweep* takes them across the bits that the pass
// transforms:
//
//   bit of the tile   11 10  9  8  7  6  5  4  3  2  1  0
//   stop 0                                    [-- regs --]
//   stop 1                        [-- regs --]
//   stop 2            [-- regs --]
//
// A state larger than a tile has its bits split into groups, one for each pass. Successive
// transforms take the groups in opposite orders, so one pass can end a transform, apply D and begin
// the next.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/encodings/program.h"

namespace ketstream::kernels::cuda {

inline constexpr int kRegisterQubits = 4;
// 2^12 amplitudes take 68 KiB of shared memory in complex128. Every GPU has room for 2^11.
inline constexpr int kLargeTileBits = 3 * kRegisterQubits;
inline constexpr int kSmallTileBits = kLargeTileBits - 1;
// A strided pass has two stops. The tile's other bits keep its accesses to whole cache lines.
inline constexpr int kGroupBits = 2 * kRegisterQubits;

// The part of a pass that its kernel is compiled for. With sizes and offsets known, a kernel has
// half the instructions.
struct Geometry {
  // The number of qubits if a tile holds whole states, and otherwise zero.
  int whole_qubits = 0;
  // A tile holds rows, or a piece of a row, of 2^`row_bits` amplitudes. A state of fewer than four
  // qubits is padded with bits that nothing transforms or stores.
  int row_bits = 0;
  // The tile's bits that a sweep crosses.
  int sweep_begin = 0;
  int sweep_end = 0;
  // Whether the tile is read from memory, rather than started from the uniform state.
  bool loads = false;

  static constexpr Geometry Whole(int qubits) {
    return {
        .whole_qubits = qubits, .row_bits = std::max(qubits, kRegisterQubits), .sweep_end = qubits};
  }
  static constexpr Geometry Low(int tile_bits, int bits, bool loads) {
    return {.row_bits = tile_bits, .sweep_end = bits, .loads = loads};
  }
  static constexpr Geometry Strided(int tile_bits) {
    return {.row_bits = tile_bits,
            .sweep_begin = tile_bits - kGroupBits,
            .sweep_end = tile_bits,
            .loads = true};
  }

  // At least one warp's worth. Smaller blocks overlap each other's barriers better.
  constexpr int tile_bits() const { return std::max(row_bits, kRegisterQubits + 5); }
  constexpr int threads() const { return 1 << (tile_bits() - kRegisterQubits); }
  constexpr int rows() const { return 1 << (tile_bits() - row_bits); }
  constexpr int last_stop() const { return (sweep_end - sweep_begin - 1) / kRegisterQubits; }
  // The lowest register qubit at a sweep's i-th stop.
  constexpr int lowest_register_qubit(int i) const {
    return std::min(sweep_begin + i * kRegisterQubits, row_bits - kRegisterQubits);
  }

  bool operator==(const Geometry&) const = default;
};

// Every geometry that PlanPasses gives.
inline constexpr std::array kGeometries = {
    Geometry::Whole(1),
    Geometry::Whole(2),
    Geometry::Whole(3),
    Geometry::Whole(4),
    Geometry::Whole(5),
    Geometry::Whole(6),
    Geometry::Whole(7),
    Geometry::Whole(8),
    Geometry::Whole(9),
    Geometry::Whole(10),
    Geometry::Whole(11),
    Geometry::Whole(12),
    Geometry::Low(kLargeTileBits, kGroupBits, false),
    Geometry::Low(kLargeTileBits, kGroupBits, true),
    Geometry::Low(kLargeTileBits, kLargeTileBits, false),
    Geometry::Low(kLargeTileBits, kLargeTileBits, true),
    Geometry::Strided(kLargeTileBits),
    Geometry::Low(kSmallTileBits, kSmallTileBits, false),
    Geometry::Low(kSmallTileBits, kSmallTileBits, true),
    Geometry::Strided(kSmallTileBits),
};

struct Pass {
  Geometry geometry;
  // The index has this many bits between the tile's bits below `sweep_begin` and the others.
  int gap = 0;
  // So many of the sweep's lowest bits belong to another group, and are left alone.
  int skipped = 0;
  // The stages alternate between D and a sweep. A pass that loads starts with a sweep, and any
  // other with D.
  int stages = 0;
};

// `tile_bits` is kLargeTileBits or kSmallTileBits.
std::vector<Pass> PlanPasses(const Layered& family, int qubits, int tile_bits);

// Whether they are launched as one, in the way of relay.cuh.
inline bool AreRelayed(const std::vector<Pass>& passes) {
  return passes.size() == 2 && passes[1].geometry == Geometry::Strided(kLargeTileBits);
}

}  // namespace ketstream::kernels::cuda
