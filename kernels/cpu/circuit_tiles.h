// Runs a circuit's pass on the CPU. Each lane of a vector has a tile of its own, so every op is
// vectorised whatever its qubits are, and a row gets the same bits in any lane.
#pragma once

#include "kernels/backend/primitives.h"

namespace ketstream::kernels::cpu {

// With wider vectors, the tiles of a backward pass would be too large for many a core's L2 cache.
inline constexpr int kVectorBytes = 32;

constexpr int64_t LanesOf(ScalarType states) {
  return static_cast<int64_t>(2 * kVectorBytes / SizeOf(states));
}

// One pass over some tiles of a group of rows, whose values are side by side.
struct TileRun {
  const Shape& shape;
  const circuit::Code& code;
  const circuit::Pass& pass;
  double* values;
  void* states;
  // The first tile, counted within the group, and how many there are: no more than the lanes.
  int64_t first;
  int count;
  // If set, this is a backward pass, which also moves the cotangents and takes the matrix elements.
  const BackwardPass* backward = nullptr;
};

void RunTiles(const TileRun& run);

}  // namespace ketstream::kernels::cpu
