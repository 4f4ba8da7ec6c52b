#include "kernels/cuda/layered_passes.h"

namespace ketstream::kernels::cuda {
namespace {

// One pass for each group of bits, from the lowest group up, with no steps yet.
std::vector<Pass> Groups(int qubits, int tile_bits) {
  const int strided = (qubits - tile_bits + kGroupBits - 1) / kGroupBits;
  // The lowest group also computes the first D, so it is spared a stop where that costs no pass.
  const bool spared = tile_bits == kLargeTileBits && qubits <= (strided + 1) * kGroupBits;
  int begin = spared ? kGroupBits : tile_bits;
  std::vector<Pass> groups = {{.geometry = Geometry::Low(tile_bits, begin, true)}};
  for (; begin < qubits; begin += kGroupBits) {
    const int end = std::min(begin + kGroupBits, qubits);
    groups.push_back({.geometry = Geometry::Strided(tile_bits),
                      .gap = end - tile_bits,
                      .skipped = kGroupBits - (end - begin)});
  }
  return groups;
}

}  // namespace

std::vector<Pass> PlanPasses(const Layered& family, int qubits, int tile_bits) {
  if (qubits <= tile_bits) {
    return {{.geometry = Geometry::Whole(qubits), .stages = family.reps + family.transforms()}};
  }
  std::vector<Pass> groups = Groups(qubits, tile_bits);
  std::vector<Pass> passes = {groups.front()};
  passes.back().geometry.loads = false;
  passes.back().stages = 1;
  for (int transform = 1; transform <= family.transforms(); ++transform) {
    ++passes.back().stages;
    for (size_t i = 1; i < groups.size(); ++i) {
      passes.push_back(groups[i]);
      passes.back().stages = 1;
    }
    if (transform < family.reps) ++passes.back().stages;
    std::ranges::reverse(groups);
  }
  return passes;
}

}  // namespace ketstream::kernels::cuda
