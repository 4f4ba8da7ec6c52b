// Which Paulis a gate is made of on each of its qubits. That says what it commutes with.
#pragma once

#include "kernels/circuit/circuit.h"

namespace ketstream::kernels {

// A set of X, Y and Z.
using PauliSet = uint8_t;
inline constexpr PauliSet kAllPaulis = 7;

// A projector is made of I and Z.
constexpr PauliSet SetOf(char letter) {
  if (letter == 'I') return 0;
  return letter == '0' || letter == '1' ? 4 : 1U << (letter - 'X');
}

// The Paulis that the gate is made of on one of its targets, beside the identity.
inline PauliSet OnTarget(const circuit::Gate& gate, size_t target) {
  using circuit::Gate;
  using circuit::GateForm;
  switch (TableRow(gate.kind).form) {
    case GateForm::kPauliRotation:
      return SetOf(gate.paulis[target]);
    case GateForm::kFixedMatrix:
      if (gate.kind == Gate::Kind::kX) return SetOf('X');
      if (gate.kind == Gate::Kind::kY) return SetOf('Y');
      return gate.kind == Gate::Kind::kZ ? SetOf('Z') : kAllPaulis;
    case GateForm::kGivenMatrix:
      for (size_t i = 0; i < gate.matrix.size(); ++i) {
        const bool is_on_diagonal = i % ((size_t{1} << gate.qubits.size()) + 1) == 0;
        if (!is_on_diagonal && gate.matrix[i] != 0.0) return kAllPaulis;
      }
      return SetOf('Z');
    case GateForm::kPhase:
    case GateForm::kSwap:
      break;
  }
  return kAllPaulis;
}

// Calls `visit(qubit, paulis)` for each qubit that the gate acts on.
template <typename Visit>
void ForEachQubit(const circuit::Gate& gate, Visit visit) {
  for (const uint32_t qubit : gate.controls) visit(qubit, SetOf('Z'));
  for (const uint32_t qubit : gate.open_controls) visit(qubit, SetOf('Z'));
  for (size_t i = 0; i < gate.qubits.size(); ++i) {
    if (const PauliSet own = OnTarget(gate, i); own != 0) visit(gate.qubits[i], own);
  }
}

}  // namespace ketstream::kernels
