// The method of light cones with state vectors. Each cone is a small circuit of its own, whose rows
// are its gates' angles. Cones that differ only in those angles, as along a lattice, run as further
// rows of one circuit.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/compiler/expressions.h"
#include "kernels/operations/methods/light_cones.h"
#include "kernels/operations/methods/method.h"

namespace ketstream::kernels {

// What a state vector takes, with so many of a client's gates and terms.
MethodCost StateCost(size_t qubits, size_t gates, size_t terms, bool is_gradient);

// It compiles nothing.
MethodCost ConeStatesCost(std::span<const Cone> cones, bool is_gradient);

// For cones of up to kMaxQubits. A piece is the sum of one observable's terms in one cone.
absl::StatusOr<std::unique_ptr<Method>> ConeStatesOf(std::span<const Cone> cones,
                                                     const circuit::Circuit& circuit,
                                                     const circuit::Expressions& expressions,
                                                     size_t observables, bool is_gradient);

}  // namespace ketstream::kernels
