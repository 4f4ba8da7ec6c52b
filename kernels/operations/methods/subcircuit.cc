#include "kernels/operations/methods/subcircuit.h"

#include <numeric>

#include "absl/status/status_macros.h"
#include "kernels/operations/methods/keys.h"

namespace ketstream::kernels {

Subcircuit SubcircuitOf(const Cone& cone, absl::FunctionRef<uint32_t(uint32_t)> wire_of,
                        const circuit::Circuit& whole, const circuit::Expressions& expressions) {
  Subcircuit out = {{.qubits = std::max<int64_t>(std::ssize(cone.qubits), 1)}};
  for (const uint32_t number : cone.gates) {
    circuit::Gate gate = whole.gates[number];
    // A qubit on which a rotation has I need not be in the cone.
    for (size_t i = gate.paulis.size(); i-- > 0;) {
      if (gate.paulis[i] != 'I') continue;
      gate.paulis.erase(i, 1);
      gate.qubits.erase(gate.qubits.begin() + i);
    }
    for (circuit::Gate::Qubits* list : {&gate.qubits, &gate.controls, &gate.open_controls}) {
      for (uint32_t& qubit : *list) qubit = wire_of(qubit);
    }
    std::array<double, 3> kind_and_angle = {static_cast<double>(gate.kind)};
    if (gate.angle) {
      const circuit::Source source = expressions.sources[*gate.angle];
      circuit::Node node = {.function = circuit::Function::kInput,
                            .index = static_cast<uint32_t>(out.angles.size())};
      if (source.table() == circuit::Source::Table::kConstants) {
        node = {.value = expressions.constants[source.index()]};
      } else {
        out.angles.push_back({*gate.angle, 1});
      }
      kind_and_angle = {kind_and_angle[0], static_cast<double>(node.function), node.value};
      gate.angle = out.circuit.nodes.size();
      out.circuit.nodes.push_back(node);
    }
    AddToKey(out.key, kind_and_angle, gate.qubits, gate.paulis, gate.matrix, gate.controls,
             gate.open_controls);
    out.circuit.gates.push_back(std::move(gate));
  }
  out.circuit.inputs = std::max<size_t>(out.angles.size(), 1);
  for (const ConeTerm& term : cone.terms) {
    if (out.numbers.empty() || out.numbers.back() != term.observable) {
      out.numbers.push_back(term.observable);
      out.observables.emplace_back();
    }
    PauliString& own = out.observables.back().emplace_back(*term.string);
    for (uint32_t& qubit : own.qubits) qubit = wire_of(qubit);
    AddToKey(out.key, std::array{own.coefficient, static_cast<double>(out.numbers.size())},
             own.paulis, own.qubits);
  }
  AddToKey(out.key, std::array{out.circuit.qubits});
  return out;
}

absl::StatusOr<Task> TaskFor(Subcircuit subcircuit, const Operation& operation) {
  Request request = {.rows = 1, .columns = subcircuit.circuit.inputs, .use = operation.use};
  request.circuit = std::make_shared<const circuit::Circuit>(std::move(subcircuit.circuit));
  ABSL_ASSIGN_OR_RETURN(Plan plan, MakePlan(request));
  return operation.check(std::move(plan), {.observables = std::move(subcircuit.observables),
                                           .row_gradient = true,
                                           .method = MethodChoice::kStates});
}

std::unique_ptr<Procedure> ProcedureFor(Task task, const Operation& operation,
                                        const Backend& backend, int64_t rows,
                                        uint64_t group_bytes) {
  task.plan.shape.rows = task.outputs.arrays.back().rows = rows;
  for (NamedArray& array : task.inputs.arrays) array.rows = rows;
  return std::get<Operation::PlanGroups>(operation.plan)(backend, task, group_bytes);
}

std::vector<uint32_t> NumberPieces(std::span<ConeOutput> outputs, size_t observables) {
  std::vector<uint32_t> first_pieces(observables + 1);
  for (const ConeOutput& each : outputs) ++first_pieces[each.observable + 1];
  std::partial_sum(first_pieces.begin(), first_pieces.end(), first_pieces.begin());
  std::vector<uint32_t> next = first_pieces;
  for (ConeOutput& each : outputs) each.piece = next[each.observable]++;
  return first_pieces;
}

}  // namespace ketstream::kernels
