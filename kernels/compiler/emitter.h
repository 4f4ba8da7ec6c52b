// The compiler's last stage, which writes a scheduled pass as the tables of code.h. It groups
// one-qubit gates into layers and phase gadgets into classes, and gives each op its recipes.
#pragma once

#include <span>

#include "kernels/compiler/layout.h"

namespace ketstream::kernels::circuit {

struct Tables {
  std::vector<Summand> summands;
  std::vector<Matrix> matrices;
  std::vector<Factor> factors;
  std::vector<Recipe> recipes;
  std::vector<GadgetGroup> groups;
  std::vector<Op> ops;
  std::vector<Round> rounds;
  std::vector<Pass> passes;
  // The emitter sets only its figures for a pass.
  Size size;
};

// Appends one pass to the tables. A pass that doesn't load makes its product state from `start`.
void Emit(const PassPlan& plan, int qubits, std::span<const GateRun> start, Tables& tables);

}  // namespace ketstream::kernels::circuit
