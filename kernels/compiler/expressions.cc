#include "kernels/compiler/expressions.h"

#include <algorithm>
#include <format>

#include "common/error.h"
#include "kernels/circuit/check.h"

namespace ketstream::kernels::circuit {
namespace {

using Table = Source::Table;

constexpr uint32_t kUnneeded = ~uint32_t{0};

// For each node, the first gate that needs it, or kUnneeded.
std::vector<uint32_t> FirstGates(const Circuit& circuit) {
  std::vector<uint32_t> gates(circuit.nodes.size(), kUnneeded);
  for (size_t i = circuit.gates.size(); i-- > 0;) {
    if (const std::optional<uint32_t> angle = circuit.gates[i].angle) gates[*angle] = i;
  }
  for (size_t i = gates.size(); i-- > 0;) {
    for (const uint32_t each : circuit.nodes[i].operands)
      gates[each] = std::min(gates[each], gates[i]);
  }
  return gates;
}

}  // namespace

absl::StatusOr<Expressions> CompileExpressions(const Circuit& circuit) {
  const std::vector<uint32_t> gates = FirstGates(circuit);
  Expressions out = {.sources = std::vector<Source>(gates.size())};
  const auto add = [&](Instruction instruction, uint32_t gate) {
    out.instructions.push_back(instruction);
    out.gates.push_back(gate);
    return Source(Table::kValues, out.instructions.size() - 1);
  };
  const auto read = [&](uint32_t column) {
    return add({Function::kInput, {Table::kValues, column}}, 0);
  };
  const auto constant = [&](double value) {
    out.constants.push_back(value);
    return Source(Table::kConstants, out.constants.size() - 1);
  };
  for (uint32_t i = 0; !circuit.amplitude_pad && i < circuit.inputs; ++i) read(i);

  std::vector<uint32_t> levels(gates.size());
  std::vector<uint32_t> computed;
  for (uint32_t i = 0; i < gates.size(); ++i) {
    if (gates[i] == kUnneeded) continue;
    const Node& node = circuit.nodes[i];
    Source& source = out.sources[i];
    if (node.function == Function::kConstant) source = constant(node.value);
    if (node.function == Function::kWeight) source = {Table::kWeights, node.index};
    if (node.function == Function::kInput) {
      source = circuit.amplitude_pad ? read(node.index) : Source(Table::kValues, node.index);
    }
    if (node.operands.empty()) continue;
    const Source a = out.sources[node.operands.front()];
    const Source b = out.sources[node.operands.back()];
    if (a.table() != Table::kConstants || b.table() != Table::kConstants) {
      levels[i] = std::max(levels[node.operands.front()], levels[node.operands.back()]) + 1;
      computed.push_back(i);
      continue;
    }
    const double x = out.constants[a.index()];
    const double y = out.constants[b.index()];
    source = constant(Apply(node.function, x, y));
    if (!std::isfinite(out.constants.back())) {
      return Error(Cause::kBadEncoding,
                   std::format("{}: {} is not a finite number",
                               GateName(gates[i], circuit.gates[gates[i]].label),
                               FormulaText(node.function, x, y)));
    }
  }

  std::ranges::stable_sort(computed, {}, [&](uint32_t i) { return levels[i]; });
  for (const uint32_t i : computed) {
    if (out.levels.size() < levels[i]) out.levels.push_back(out.instructions.size());
    const Node& node = circuit.nodes[i];
    out.sources[i] =
        add({node.function, out.sources[node.operands.front()], out.sources[node.operands.back()]},
            gates[i]);
  }
  out.levels.push_back(out.instructions.size());
  return out;
}

}  // namespace ketstream::kernels::circuit
