// The compiler's last stage, which writes a scheduled pass as the tables of code.h. It groups
// one-qubit gates into layers and phase gadgets into classes, and gives each op its recipes.
#pragma once

#include <span>

#include "kernels/compiler/layout.h"

namespace ketstream::kernels::circuit {

// An estimate of the work in one pass.
struct PassCost {
  // For each amplitude, in units of one dense gate.
  double gates = 0;
  // For each row: the factors and summands of its recipes.
  double factors = 0;
};

struct Tables {
  std::vector<Summand> summands;
  std::vector<Matrix> matrices;
  std::vector<Factor> factors;
  std::vector<Recipe> recipes;
  std::vector<GadgetGroup> groups;
  std::vector<Op> ops;
  std::vector<Round> rounds;
  std::vector<Pass> passes;
  std::vector<PassCost> costs;
};

// Appends one pass to the tables. A pass that doesn't load makes its product state from `start`.
void Emit(const PassPlan& plan, int qubits, std::span<const GateRun> start, Tables& tables);

}  // namespace ketstream::kernels::circuit
