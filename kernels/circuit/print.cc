#include "kernels/circuit/print.h"

#include <format>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace ketstream::kernels::circuit {
namespace {

std::string NumberText(double real, double imaginary) {
  // Adding zero turns -0 into 0.
  if (imaginary == 0) return std::format("{:.4g}", real + 0.0);
  return real == 0 ? std::format("{:.4g}i", imaginary)
                   : std::format("{:.4g}{:+.4g}i", real, imaginary);
}

// Constants, inputs and weights stand for themselves, and other nodes have a number.
std::string NodeText(const Circuit& circuit, uint32_t number) {
  const Node& node = circuit.nodes[number];
  if (node.function == Function::kConstant) return std::format("{}", node.value);
  if (!node.operands.empty()) return std::format("n{}", number);
  return std::format("{}[{}]", node.function == Function::kInput ? 'x' : 'w', node.index);
}

std::string GateText(const Circuit& circuit, const Gate& gate) {
  std::string text = TableRow(gate.kind).name;
  if (!gate.paulis.empty()) absl::StrAppend(&text, " ", gate.paulis);
  if (gate.angle) absl::StrAppend(&text, "(", NodeText(circuit, *gate.angle), ")");
  if (!gate.matrix.empty()) {
    const auto entry = [](std::string* out, std::complex<double> z) {
      out->append(NumberText(z.real(), z.imag()));
    };
    absl::StrAppend(&text, " [", absl::StrJoin(gate.matrix, " ", entry), "]");
  }
  for (const uint32_t qubit : gate.qubits) absl::StrAppend(&text, " q", qubit);
  if (!gate.controls.empty() || !gate.open_controls.empty()) text += " if";
  for (const uint32_t qubit : gate.controls) absl::StrAppend(&text, " q", qubit);
  for (const uint32_t qubit : gate.open_controls) absl::StrAppend(&text, " !q", qubit);
  return text;
}

}  // namespace

std::string TextOf(const Circuit& circuit) {
  std::string text = std::format(
      "{} qubits, {} inputs, {} weights; qubit 0 is the {} bit; starts from {}\n", circuit.qubits,
      circuit.inputs, circuit.weights, circuit.qubit0_is_high ? "highest" : "lowest",
      circuit.amplitude_pad ? "the row's amplitudes" : "|0>");
  for (size_t i = 0; i < circuit.nodes.size(); ++i) {
    const Node& node = circuit.nodes[i];
    if (node.operands.empty()) continue;
    text += std::format("n{} = {}\n", i,
                        CallText(node.function, NodeText(circuit, node.operands.front()),
                                 NodeText(circuit, node.operands.back())));
  }
  for (const Gate& gate : circuit.gates) absl::StrAppend(&text, GateText(circuit, gate), "\n");
  return text;
}

std::string CallText(Function function, std::string_view a, std::string_view b) {
  if (OperandsOf(function) == 1) return std::format("{}({})", NameOf(function), a);
  const char* sign = TableRow(function).infix;
  return a.starts_with('-') ? std::format("({}) {} {}", a, sign, b)
                            : std::format("{} {} {}", a, sign, b);
}

std::string TextOf(const Matrix& matrix) {
  for (size_t kind = 0; kind < NamesOf<GateKind>().size(); ++kind) {
    const GateRow row = TableRow(static_cast<GateKind>(kind));
    if (row.form == GateForm::kFixedMatrix && row.matrix == matrix) return row.name;
  }
  const auto entry = [](std::string* out, Complex<double> z) {
    out->append(NumberText(z.re, z.im));
  };
  return absl::StrCat("[", absl::StrJoin(matrix, " ", entry), "]");
}

}  // namespace ketstream::kernels::circuit
