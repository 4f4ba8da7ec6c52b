#include "kernels/operations/methods/ending.h"

#include "kernels/operations/methods/pauli_sets.h"

namespace ketstream::kernels {
namespace {

// So many changes to terms take some milliseconds.
constexpr size_t kMostChanges = 1 << 22;

// A Pauli string, with a bit for each of the cone's wires. Y has both of its bits set.
struct PauliBits {
  uint32_t x = 0;
  uint32_t z = 0;
  // 1 if the string is negated.
  uint32_t sign = 0;

  void ConjugateByCx(uint32_t control, uint32_t target) {
    const uint32_t x_of_control = x >> control & 1U;
    const uint32_t z_of_target = z >> target & 1U;
    sign ^= x_of_control & z_of_target & ~(x >> target ^ z >> control);
    x ^= x_of_control << target;
    z ^= z_of_target << control;
  }
};

bool IsProjector(char letter) { return letter == '0' || letter == '1'; }

PauliBits BitsOf(const PauliString& string, const Cone& cone) {
  PauliBits bits;
  for (size_t i = 0; i < string.qubits.size(); ++i) {
    const char letter = string.paulis[i];
    const uint32_t bit = 1U << cone.WireOf(string.qubits[i]);
    bits.x |= letter == 'X' || letter == 'Y' ? bit : 0;
    bits.z |= letter == 'Z' || letter == 'Y' ? bit : 0;
  }
  return bits;
}

// The string with its projectors as they are, and `bits` for its Paulis.
PauliString With(const PauliBits& bits, const PauliString& string, const Cone& cone) {
  PauliString out = {bits.sign != 0 ? -string.coefficient : string.coefficient};
  const auto add = [&](char letter, uint32_t qubit) {
    out.paulis.push_back(letter);
    out.qubits.push_back(qubit);
  };
  for (size_t i = 0; i < string.qubits.size(); ++i) {
    if (IsProjector(string.paulis[i])) add(string.paulis[i], string.qubits[i]);
  }
  for (uint32_t wire = 0; wire < cone.qubits.size(); ++wire) {
    const uint32_t which = (bits.x >> wire & 1U) + 2 * (bits.z >> wire & 1U);
    if (which != 0) add(std::string_view("IXZY")[which], cone.qubits[wire]);
  }
  return out;
}

}  // namespace

Cone WithoutEnding(Cone cone, const circuit::Circuit& circuit, std::vector<PauliString>& strings) {
  std::vector<PauliBits> terms;
  // The wires that have a projector, or a later gate that stays.
  uint32_t blocked = 0;
  for (const ConeTerm& term : cone.terms) {
    terms.push_back(BitsOf(*term.string, cone));
    for (size_t i = 0; i < term.string->qubits.size(); ++i)
      blocked |=
          IsProjector(term.string->paulis[i]) ? 1U << cone.WireOf(term.string->qubits[i]) : 0;
  }
  size_t changes = 0;
  const auto conjugate = [&](uint32_t control, uint32_t target) {
    changes += terms.size();
    for (PauliBits& each : terms) each.ConjugateByCx(cone.WireOf(control), cone.WireOf(target));
  };
  std::vector<uint32_t> staying;
  for (size_t i = cone.gates.size(); i-- > 0;) {
    const circuit::Gate& gate = circuit.gates[cone.gates[i]];
    uint32_t wires = 0;
    ForEachQubit(gate, [&](uint32_t qubit, PauliSet) { wires |= 1U << cone.WireOf(qubit); });
    const bool is_free =
        (wires & blocked) == 0 && gate.open_controls.empty() && changes < kMostChanges;
    if (is_free && gate.kind == circuit::GateKind::kX && gate.controls.size() == 1) {
      conjugate(gate.controls[0], gate.qubits[0]);
    } else if (is_free && gate.kind == circuit::GateKind::kSwap && gate.controls.empty()) {
      for (const size_t control : {0, 1, 0})
        conjugate(gate.qubits[control], gate.qubits[1 - control]);
    } else {
      staying.push_back(cone.gates[i]);
      blocked |= wires;
    }
  }
  cone.gates.assign(staying.rbegin(), staying.rend());
  strings.resize(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    strings[i] = With(terms[i], *cone.terms[i].string, cone);
    cone.terms[i].string = &strings[i];
  }
  return cone;
}

}  // namespace ketstream::kernels
