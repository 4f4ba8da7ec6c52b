// The compiler's first stage: from nodes to instructions.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/circuit/circuit.h"
#include "kernels/compiler/code.h"

namespace ketstream::kernels::circuit {

struct Expressions {
  std::vector<Instruction> instructions;
  std::vector<uint32_t> levels;
  std::vector<double> constants;
  // For each node that a gate needs.
  std::vector<Source> sources;
  // For each instruction, the first gate that needs it.
  std::vector<uint32_t> gates;
};

// Folds constants, and drops what no gate needs. Without an amplitude start every input is read, so
// that each is checked.
absl::StatusOr<Expressions> CompileExpressions(const Circuit& circuit);

}  // namespace ketstream::kernels::circuit
