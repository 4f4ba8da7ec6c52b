// Runs a circuit's pass on the CPU. Each lane of a vector has a tile of its own, so every op is
// vectorised whatever its qubits are, and a row gets the same bits in any lane.
#pragma once

#include "kernels/backend/primitives.h"

namespace ketstream::kernels::cpu {

inline constexpr int kVectorBytes = 64;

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
  // Counted within the group. There are no more than lanes.
  int64_t first;
  int count;
  // If set, the pass is this job's, and also takes the cotangents and the torques.
  const BackwardPass* backward = nullptr;
};

void RunTiles(const TileRun& run);

}  // namespace ketstream::kernels::cpu
