#include "kernels/circuit/check.h"

#include <algorithm>
#include <bitset>
#include <format>
#include <utility>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/circuit/print.h"
#include "kernels/circuit/unitary.h"
#include "kernels/math/shape.h"

namespace ketstream::kernels::circuit {
namespace {

// What is wrong, or empty.
using Complaint = std::string;

absl::Status AtMost(uint64_t count, uint64_t limit, std::string_view what) {
  if (count <= limit) return absl::OkStatus();
  return Error(Cause::kTooLarge,
               std::format("the circuit has {} {} and the limit is {}", count, what, limit));
}

absl::Status CheckHead(const Circuit& circuit) {
  if (circuit.qubits < 1 || circuit.qubits > kMaxFactorQubits) {
    return Error(Cause::kBadEncoding, std::format("a circuit has 1 to {} qubits, not {}",
                                                  kMaxFactorQubits, circuit.qubits));
  }
  if (circuit.inputs == 0) return Error(Cause::kBadEncoding, "a circuit has 1 or more inputs");
  ABSL_RETURN_IF_ERROR(AtMost(circuit.weights, kMaxWeights, "weights"));
  if (!circuit.amplitude_pad) return AtMost(circuit.inputs, kMaxInputs, "inputs");
  if (!(std::isfinite(circuit.amplitude_pad->real()) &&
        std::isfinite(circuit.amplitude_pad->imag()))) {
    return Error(Cause::kBadEncoding, "pad_with must be a finite number");
  }
  const StartColumns& start = circuit.start_columns;
  const auto inputs = static_cast<int64_t>(circuit.inputs);
  const int64_t values = inputs - start.first - start.after;
  if (values < 1 || (start.in_pairs && values % 2 != 0)) {
    return Error(
        Cause::kBadEncoding,
        std::format("of {} inputs, those from column {} on{} are no whole amplitudes", inputs,
                    start.first, start.after > 0 ? " and before columns_after" : ""));
  }
  const int64_t amplitudes = int64_t{1} << std::min<int64_t>(circuit.qubits, kMaxQubits);
  if (start.AmplitudesIn(inputs) > amplitudes) {
    return Error(Cause::kBadEncoding, std::format("{} inputs don't fit the amplitudes of {} qubits",
                                                  start.AmplitudesIn(inputs), circuit.qubits));
  }
  if (start.padded != 0 &&
      (start.padded > amplitudes || start.padded < start.AmplitudesIn(inputs))) {
    return Error(
        Cause::kBadEncoding,
        "padded_qubits must hold the row's amplitudes, and be at most the circuit's qubits");
  }
  return absl::OkStatus();
}

Complaint AboutNode(const Circuit& circuit, uint64_t number) {
  const Node& node = circuit.nodes[number];
  const auto wanted = static_cast<size_t>(OperandsOf(node.function));
  if (node.operands.size() != wanted) {
    return std::format("{} takes {} operands, not {}", NameOf(node.function), wanted,
                       node.operands.size());
  }
  for (const uint32_t operand : node.operands) {
    if (operand >= number) return std::format("its operand {} is not an earlier node", operand);
  }
  if (node.function == Function::kConstant && !std::isfinite(node.value)) {
    return std::format("{} is not a finite number", node.value);
  }
  const bool is_input = node.function == Function::kInput;
  const uint64_t count = is_input ? std::min(circuit.inputs, kMaxInputs) : circuit.weights;
  if ((is_input || node.function == Function::kWeight) && node.index >= count) {
    return std::format("it reads {} {}, but angles have only {} to read", NameOf(node.function),
                       node.index, count);
  }
  return {};
}

// Names the node, and the first gate that needs it.
std::string NodeName(const Circuit& circuit, uint64_t number) {
  std::vector<bool> needs(circuit.nodes.size());
  needs[number] = true;
  for (uint64_t i = number + 1; i < needs.size(); ++i) {
    needs[i] = std::ranges::any_of(circuit.nodes[i].operands,
                                   [&](uint32_t each) { return each < i && needs[each]; });
  }
  for (uint64_t i = 0; i < circuit.gates.size(); ++i) {
    const Gate& gate = circuit.gates[i];
    if (gate.angle && *gate.angle < needs.size() && needs[*gate.angle]) {
      return std::format("{}, node {}", GateName(i, gate.label), number);
    }
  }
  return std::format("node {}", number);
}

absl::Status CheckNodes(const Circuit& circuit) {
  std::vector<uint32_t> depths(circuit.nodes.size());
  for (uint64_t i = 0; i < depths.size(); ++i) {
    if (const Complaint complaint = AboutNode(circuit, i); !complaint.empty()) {
      return Error(Cause::kBadEncoding, std::format("{}: {}", NodeName(circuit, i), complaint));
    }
    for (const uint32_t operand : circuit.nodes[i].operands) {
      depths[i] = std::max(depths[i], depths[operand] + 1);
    }
    if (depths[i] > kMaxNesting) {
      return Error(Cause::kTooLarge, std::format("{}: it is nested more than {} deep",
                                                 NodeName(circuit, i), kMaxNesting));
    }
  }
  return absl::OkStatus();
}

Complaint AboutQubits(const Gate& gate, int64_t qubits) {
  std::bitset<kMaxFactorQubits> seen;
  for (const Gate::Qubits* list : {&gate.qubits, &gate.controls, &gate.open_controls}) {
    for (const uint32_t qubit : *list) {
      if (std::cmp_greater_equal(qubit, qubits)) {
        return std::format("it names qubit {}, but the circuit's are 0 to {}", qubit, qubits - 1);
      }
      if (seen[qubit]) return std::format("it names qubit {} twice", qubit);
      seen.set(qubit);
    }
  }
  return {};
}

Complaint AboutMatrix(const Gate& gate) {
  if (gate.qubits.empty() || gate.qubits.size() > 2) {
    return std::format("a matrix acts on 1 or 2 qubits, not {}", gate.qubits.size());
  }
  const size_t size = 2 * gate.qubits.size();
  if (gate.matrix.size() != size * size) {
    return std::format("its matrix has {} entries, not {}", gate.matrix.size(), size * size);
  }
  return IsNearlyUnitary(gate.matrix) ? "" : "its matrix is not unitary";
}

Complaint AboutGate(const Circuit& circuit, const Gate& gate) {
  const GateRow row = TableRow(gate.kind);
  if (Complaint complaint = AboutQubits(gate, circuit.qubits); !complaint.empty()) return complaint;
  if (gate.angle.has_value() != row.has_angle()) {
    return row.has_angle() ? "it has no angle" : "only a rotation or a phase has an angle";
  }
  if (gate.angle && *gate.angle >= circuit.nodes.size()) {
    return std::format("its angle is node {}, but there are only {}", *gate.angle,
                       circuit.nodes.size());
  }
  if (row.form != GateForm::kPauliRotation && !gate.paulis.empty())
    return "only a rotation has paulis";
  if (row.form == GateForm::kGivenMatrix) return AboutMatrix(gate);
  if (!gate.matrix.empty()) return "only a matrix gate has a matrix";
  if (gate.paulis.find_first_not_of("IXYZ") != std::string::npos) {
    return std::format("its paulis, {}, are not all I, X, Y or Z", Quoted(gate.paulis));
  }
  const size_t wanted = row.qubits + gate.paulis.size();
  if (gate.qubits.size() == wanted) return {};
  return std::format("it acts on {} qubits, but names {}", wanted, gate.qubits.size());
}

}  // namespace

absl::Status CheckCounts(uint64_t gates, uint64_t nodes) {
  ABSL_RETURN_IF_ERROR(AtMost(gates, kMaxGates, "gates"));
  return AtMost(nodes, kMaxNodes, "expression nodes");
}

absl::Status Check(const Circuit& circuit) {
  ABSL_RETURN_IF_ERROR(CheckCounts(circuit.gates.size(), circuit.nodes.size()));
  ABSL_RETURN_IF_ERROR(CheckHead(circuit));
  ABSL_RETURN_IF_ERROR(CheckNodes(circuit));
  for (uint64_t i = 0; i < circuit.gates.size(); ++i) {
    const Gate& gate = circuit.gates[i];
    if (const Complaint complaint = AboutGate(circuit, gate); !complaint.empty()) {
      return Error(Cause::kBadEncoding, std::format("{}: {}", GateName(i, gate.label), complaint));
    }
  }
  return absl::OkStatus();
}

absl::Status TooWideForStates(int64_t qubits) {
  return Error(
      Cause::kBadEncoding,
      std::format("states take up to {} qubits, and the circuit has {}", kMaxQubits, qubits));
}

std::string GateName(uint64_t number, std::string_view label) {
  return label.empty() ? std::format("gate {}", number)
                       : std::format("gate {} ({})", number, Quoted(label));
}

std::string FormulaText(Function function, double a, double b) {
  return CallText(function, std::format("{}", a), std::format("{}", b));
}

}  // namespace ketstream::kernels::circuit
