// The compiler's third stage, which shares the primitives out among passes and rounds. code.h
// explains those.
//
// It is a greedy list scheduler. A primitive may go ahead of others with which it commutes. Each
// pass gets the 12 qubits that let it take the most gates, and each round the first four targets
// that are ready. Phase gadgets are held back until a gate doesn't commute with one, and are then
// applied together.
#pragma once

#include "absl/functional/function_ref.h"
#include "kernels/compiler/primitive.h"

namespace ketstream::kernels::circuit {

struct RoundPlan {
  // X and CX gates within the tile. The exchange before the round does them, by its addresses.
  std::vector<Primitive> folded;
  // A bit for each of the round's four register qubits.
  uint32_t register_qubits = 0;
  // The targets of these are register qubits.
  std::vector<Primitive> primitives;
};

// The lowest kContiguousQubits qubits are no register qubits in a pass's last round, nor in the
// first round of a pass that loads.
struct PassPlan {
  uint32_t tile = 0;
  bool loads = true;
  std::vector<RoundPlan> rounds;
};

// Calls `take` with each pass in turn. Unless `loads`, there is at least one pass, and the first
// makes the starting state.
void Schedule(std::vector<Primitive> primitives, int qubits, bool loads,
              absl::FunctionRef<void(const PassPlan&)> take);

}  // namespace ketstream::kernels::circuit
