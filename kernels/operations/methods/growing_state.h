// The method of a state vector that grows as the gates reach further qubits. Each of segments.h's
// segments is a circuit of its own, which starts from the amplitudes that the one before ended
// with, and zeros. So its rows are:
//
//   | its gates' angles | the earlier segment's amplitudes, as real and imaginary parts |
//
// A gradient goes back through the segments. The gradient of one's amplitudes is the cotangent of
// the earlier one's states.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/compiler/expressions.h"
#include "kernels/operations/methods/method.h"
#include "kernels/operations/methods/segments.h"

namespace ketstream::kernels {

MethodCost GrowingStateCost(const Cone& cone, const Segmentation& segmentation, bool is_gradient);

// A piece is the sum of one observable's terms.
absl::StatusOr<std::unique_ptr<Method>> GrowingStateOf(const Cone& cone,
                                                       const Segmentation& segmentation,
                                                       const circuit::Circuit& circuit,
                                                       const circuit::Expressions& expressions,
                                                       size_t observables, bool is_gradient);

}  // namespace ketstream::kernels
