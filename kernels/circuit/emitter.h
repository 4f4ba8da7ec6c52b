// The compiler's last stage: from planned passes to tables.
#pragma once

#include <span>

#include "kernels/circuit/exchange.h"

namespace ketstream::kernels::circuit {

// What a pass takes.
struct Effort {
  // For each amplitude, in units of one dense gate.
  double gates = 0;
  // For each row: the factors and summands of its recipes.
  double parts = 0;
};

struct Tables {
  std::vector<Summand> summands;
  std::vector<Matrix> matrices;
  std::vector<Factor> factors;
  std::vector<Recipe> recipes;
  std::vector<TermGroup> terms;
  std::vector<Op> ops;
  std::vector<Round> rounds;
  std::vector<Pass> passes;
  std::vector<Effort> efforts;
};

// Adds one pass. One that doesn't load makes its state from `start`.
void Emit(const PassPlan& plan, int qubits, std::span<const Run> start, Tables& tables);

}  // namespace ketstream::kernels::circuit
