// Finds the gates on which some terms' expectations depend, which are their light cone.
//
// It follows the terms backwards through the circuit, and knows for each qubit which Paulis they
// may have there by then. A gate that commutes with all of those cancels against its own inverse.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/circuit/circuit.h"
#include "kernels/operations/operation.h"

namespace ketstream::kernels {

// One term of one observable.
struct ConeTerm {
  const PauliString* string;
  uint32_t observable;
  // Its position among all observables' terms.
  uint32_t number;
};

struct Cone {
  // Both are in ascending order.
  std::vector<uint32_t> gates;
  std::vector<uint32_t> qubits;
  std::vector<ConeTerm> terms;

  // A qubit's position among the cone's.
  uint32_t WireOf(uint32_t qubit) const {
    return std::ranges::lower_bound(qubits, qubit) - qubits.begin();
  }
};

class ConeFinder {
 public:
  // Both arguments outlive it and its cones. The terms have no matrices.
  ConeFinder(const circuit::Circuit& circuit, std::span<const Observable> observables);

  // The cone of all terms together.
  Cone Whole() const;

  // A cone for the terms on each set of qubits. Empty if there is only one set, or if finding them
  // would take too long.
  std::vector<Cone> Apart() const;

 private:
  // It counts the gates that it looks at in `visits`.
  Cone Of(std::vector<ConeTerm> terms, int64_t& visits) const;

  const circuit::Circuit& circuit_;
  std::vector<ConeTerm> terms_;
  // The numbers of each qubit's gates.
  std::vector<std::vector<uint32_t>> gates_on_;
};

}  // namespace ketstream::kernels
