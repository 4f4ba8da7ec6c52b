#include "kernels/cuda/layered_passes.h"

#include <gtest/gtest.h>

namespace ketstream::kernels::cuda {
namespace {

// Replays the passes: between two D's, and after the last, every bit is transformed exactly once.
void ExpectCircuit(const Layered& family, int qubits, int tile_bits) {
  const uint32_t all = (uint32_t{1} << qubits) - 1;
  uint32_t transformed = all;
  int phases = 0;
  for (const Pass& pass : PlanPasses(family, qubits, tile_bits)) {
    const Geometry& geometry = pass.geometry;
    ASSERT_EQ(std::ranges::count(kGeometries, geometry), 1);
    ASSERT_LE(geometry.tile_bits(), tile_bits);
    ASSERT_GE(pass.gap, 0);
    ASSERT_EQ(geometry.loads, phases > 0);
    for (int step = 0; step < pass.stages; ++step) {
      if ((step % 2 == 1) == geometry.loads) {
        ASSERT_EQ(transformed, all);
        transformed = 0;
        ++phases;
        continue;
      }
      for (int bit = geometry.sweep_begin + pass.skipped; bit < geometry.sweep_end; ++bit) {
        const uint32_t mask = uint32_t{1} << (bit + pass.gap);
        ASSERT_EQ(transformed & mask, 0);
        transformed |= mask;
      }
    }
  }
  EXPECT_EQ(phases, family.reps);
  EXPECT_EQ(transformed, family.final_hadamard ? all : 0);
}

TEST(LayeredPassesTest, PassesSpellTheCircuit) {
  for (const int tile_bits : {kSmallTileBits, kLargeTileBits}) {
    for (int qubits = 1; qubits <= kMaxQubits; ++qubits) {
      SCOPED_TRACE(::testing::Message() << qubits << " qubits in tiles of " << tile_bits);
      ExpectCircuit({.final_hadamard = true}, qubits, tile_bits);
      for (int reps = 1; reps <= 4; ++reps) ExpectCircuit({.reps = reps}, qubits, tile_bits);
    }
  }
}

}  // namespace
}  // namespace ketstream::kernels::cuda
