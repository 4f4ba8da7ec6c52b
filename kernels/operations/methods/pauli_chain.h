// The method of a Pauli chain. kernels/compiler/pauli_chain_code.h explains it, and it is compiled
// in the stages pauli_gates.h, pauli_sites.h and pauli_channels.h.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/compiler/expressions.h"
#include "kernels/operations/methods/light_cones.h"
#include "kernels/operations/methods/method.h"

namespace ketstream::kernels::pauli {

// The cones stand one after another in one chain, with no gate between them. A piece is a term. An
// error completes "the circuit is no chain, since ...".
absl::StatusOr<std::unique_ptr<Method>> ChainOf(std::span<const Cone> cones,
                                                const circuit::Circuit& circuit,
                                                const circuit::Expressions& expressions,
                                                size_t observables, bool is_gradient);

}  // namespace ketstream::kernels::pauli
