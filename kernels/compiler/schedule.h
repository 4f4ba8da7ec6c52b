// The compiler's third stage: it shares the primitives out among passes and rounds.
#pragma once

#include "absl/functional/function_ref.h"
#include "kernels/compiler/primitive.h"

namespace ketstream::kernels::circuit {

struct RoundPlan {
  // Linear flips within the tile, which the exchange before the round does.
  std::vector<Primitive> folded;
  // Its four qubits.
  uint32_t register_qubits = 0;
  // Their targets are in the window.
  std::vector<Primitive> primitives;
};

// A pass that loads has none of the lowest kContiguousQubits qubits in its first window, and no
// pass has one in its last.
struct PassPlan {
  uint32_t tile = 0;
  bool loads = true;
  std::vector<RoundPlan> rounds;
};

// Calls `take` with each pass in turn. Unless `loads`, there is at least one, and the first makes
// the state.
void Schedule(std::vector<Primitive> primitives, int qubits, bool loads,
              absl::FunctionRef<void(const PassPlan&)> take);

}  // namespace ketstream::kernels::circuit
