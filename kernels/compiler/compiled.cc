#include "kernels/compiler/compiled.h"

#include <algorithm>
#include <format>

#include "absl/status/status_macros.h"
#include "kernels/circuit/check.h"
#include "kernels/compiler/coefficients.h"
#include "kernels/compiler/emitter.h"
#include "kernels/compiler/lower.h"

namespace ketstream::kernels::circuit {
namespace {

// One character more than a message shows, so that it still knows that a label was cut.
constexpr size_t kLongestLabel = 65;

}  // namespace

absl::StatusOr<Compiled> Compiled::From(const Circuit& circuit, Direction direction,
                                        uint64_t memory) {
  ABSL_ASSIGN_OR_RETURN(auto lowered, CheckAndLower(circuit, direction, memory));
  return FromLowered(circuit, std::move(lowered), direction);
}

Compiled Compiled::FromLowered(const Circuit& circuit, LoweredCircuit lowered,
                               Direction direction) {
  const auto qubits = static_cast<int>(circuit.qubits);
  const std::vector<GateRun>& start = lowered.gates.start;
  Tables tables;
  Schedule(std::move(lowered.gates.primitives), qubits, start.empty(),
           [&](const PassPlan& pass) { Emit(pass, qubits, start, tables); });
  return Of(circuit, std::move(lowered.expressions), std::move(tables), direction);
}

Compiled Compiled::OfAngles(const Circuit& circuit, Expressions expressions) {
  return Of(circuit, std::move(expressions), {}, Direction::kForward);
}

Compiled Compiled::Of(const Circuit& circuit, Expressions expressions, Tables tables,
                      Direction direction) {
  Compiled out;
  Size& size = out.size_ = tables.size;
  size.inputs = circuit.inputs;
  size.weights = circuit.weights;
  size.values = expressions.instructions.size();
  size.levels = expressions.levels.size();
  for (const Instruction& read : std::span(expressions.instructions).first(expressions.levels[0]))
    size.columns_read = std::max(size.columns_read, read.a.index() + 1);
  out.tables_ = Packed::Of(expressions.instructions, expressions.levels, expressions.constants,
                           tables.summands, tables.matrices, tables.factors, tables.recipes,
                           tables.groups, tables.ops, tables.rounds);
  out.passes_ = std::move(tables.passes);
  if (direction == Direction::kBackward) return out;
  out.gates_ = std::move(expressions.gates);
  for (const Gate& gate : circuit.gates) out.labels_.push_back(gate.label.substr(0, kLongestLabel));
  return out;
}

uint64_t Compiled::bytes() const {
  uint64_t total = sizeof(*this) + tables().size() + passes_.capacity() * sizeof(Pass) +
                   gates_.capacity() * sizeof(uint32_t) + labels_.capacity() * sizeof(std::string);
  for (const std::string& label : labels_) total += label.size();
  return total;
}

Code Compiled::At(const std::byte* tables, const double* weights) const {
  Code code = {.weights = weights};
  tables_.Find(tables, code.instructions, code.levels, code.constants, code.summands, code.matrices,
               code.factors, code.recipes, code.groups, code.ops, code.rounds);
  return code;
}

std::string Compiled::Explain(uint32_t instruction, RealInput row, const double* weights) const {
  const Code code = At(tables().data(), weights);
  std::vector<double> values(instruction);
  for (uint32_t i = 0; i < instruction; ++i) {
    Evaluate(code, i, row, 0, 0, {values.data()}, [](Fault /*fault*/) {});
  }
  const auto [function, a, b] = code.instructions[instruction];
  return std::format(
      "{} is not a finite number, in {}",
      FormulaText(function, Read(code, {values.data()}, a), Read(code, {values.data()}, b)),
      GateName(gates_[instruction], labels_[gates_[instruction]]));
}

}  // namespace ketstream::kernels::circuit
