// The compiler's first stage, which turns the nodes of the angles' expressions into instructions.
// They are ordered by level, so that those of one level can run in parallel.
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
  // Where each node's number is found, if a gate needs it.
  std::vector<Source> sources;
  // For each instruction, the first gate that needs it.
  std::vector<uint32_t> gates;
};

// Folds constants, and drops what no gate needs. Without an amplitude start every input is read, so
// that each is checked.
absl::StatusOr<Expressions> CompileExpressions(const Circuit& circuit);

}  // namespace ketstream::kernels::circuit
