// The whole work of one block of a small circuit's kernel. small_launch.h has the idea.
#pragma once

#include "kernels/cuda/small_angles.h"
#include "kernels/cuda/small_states.h"

namespace ketstream::kernels::cuda {

// Reads a word of each of the cache's sectors, and returns something that depends on them all.
template <typename Team>
KETSTREAM_IN_BLOCK uint32_t WarmCache(const Team& team, const std::byte* first, uint32_t bytes) {
  constexpr uint32_t kSector = 32;
  constexpr uint32_t kMostBytes = 24 << 10;
  const uint32_t end = bytes < kMostBytes ? bytes : kMostBytes;
  uint32_t all = 0;
  for (uint32_t at = kSector * team.block.thread(); at < end;
       at += kSector * team.layout().threads())
    all ^= static_cast<uint32_t>(first[at]);
  return all;
}

// From the final state to the row's gradients. With no terms, the cotangent is there already.
template <typename Team>
KETSTREAM_IN_BLOCK void RunSmallBackward(const Team& team) {
  const SmallLaunch& launch = team.launch;
  const SmallRun::Arrays& arrays = launch.arrays;
  const circuit::SmallCounts& counts = launch.small.counts;
  const SmallStates states(team);
  const double size = launch.terms > 0 ? states.Observe() : arrays.sizes[team.row()];
  if (launch.terms > 0 && team.member() == 0 && team.has_row()) arrays.sizes[team.row()] = size;
  team.block.Sync();
  const uint32_t first = arrays.stores_start ? 0 : counts.first_probed_sweep;
  KETSTREAM_NO_UNROLL
  for (uint32_t i = counts.sweeps; i-- > first;) {
    // The start's gates are on different qubits, so all are probed where the last one ends.
    states.template Sweep<true>(launch.small.sweeps[i], i >= counts.start_sweeps);
    team.block.Sync();
  }
  SmallAngles(team).StoreGradients(CotangentScales{&size}.Of(0, -1));
  if (!arrays.stores_start) return;
  states.Store(launch.layout.states, false, arrays.states);
  states.Store(launch.layout.cotangents, false, arrays.cotangents);
}

template <typename Real, bool kGradients, typename Block>
KETSTREAM_IN_BLOCK void RunSmallBlock(const SmallLaunch& launch, Block block) {
  const SmallLayout& layout = launch.layout;
  const circuit::SmallCounts& counts = launch.small.counts;
  SmallTeam<Real, Block> team = {launch, block, launch.begin + block.number() * layout.rows()};
  const SmallAngles angles(team);
  const SmallStates states(team);
  // The states have room for this, and overwrite it. It only keeps the loads from being dropped.
  const uint32_t warmed = WarmCache(team, launch.tables, launch.table_bytes) ^
                          WarmCache(team, team.parcel(), launch.weights_offset);
  angles.TakeWeights();
  team.template Shared<uint8_t>(layout.states, block.thread()) = warmed;

  const bool from_final_states = kGradients && launch.terms == 0;
  for (bool is_first = true; team.first_row < launch.end;
       is_first = false, team.first_row += block.count() * layout.rows()) {
    block.Sync();
    if (from_final_states || counts.start_gates == 0)
      states.Load(launch.arrays.states, from_final_states, layout.states);
    if (from_final_states) states.Load(launch.arrays.cotangents, true, layout.cotangents);
    angles.EvaluateValues(!from_final_states);
    if (is_first) angles.EvaluateShared();
    angles.EvaluateCoefficients();
    block.Sync();
    if (!from_final_states) {
      if (counts.start_gates > 0) states.Start();
      block.Sync();
      KETSTREAM_NO_UNROLL
      for (uint32_t i = counts.start_sweeps; i < counts.sweeps; ++i) {
        states.template Sweep<false>(launch.small.sweeps[i]);
        block.Sync();
      }
    }
    if constexpr (kGradients) {
      RunSmallBackward(team);
    } else if (launch.result == SmallRun::Result::kExpectations) {
      states.Measure();
    } else {
      states.Store(layout.states, true, launch.arrays.states);
    }
  }
}

}  // namespace ketstream::kernels::cuda
