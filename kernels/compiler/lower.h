// The compiler's second stage, which reduces every gate to the three primitives of primitive.h and
// fuses them. With Direction::kBackward it lowers the circuit's inverse.
#pragma once

#include "kernels/compiler/expressions.h"
#include "kernels/compiler/primitive.h"

namespace ketstream::kernels::circuit {

// Fails only if there would be more than kMaxPrimitives, or more than fit in `memory` bytes.
absl::StatusOr<Lowered> Lower(const Circuit& circuit, const Expressions& expressions,
                              Direction direction, uint64_t memory);

// What both executors' forms of a circuit are made from.
struct LoweredCircuit {
  Expressions expressions;
  Lowered gates;
};

// Checks the circuit, compiles its expressions, and lowers its gates. An error names the gate.
absl::StatusOr<LoweredCircuit> CheckAndLower(const Circuit& circuit, Direction direction,
                                             uint64_t memory);

}  // namespace ketstream::kernels::circuit
