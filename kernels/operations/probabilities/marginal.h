// The qubits that an operation measures, and how they make an outcome.
#pragma once

#include <bit>

#include "kernels/operations/operation.h"
#include "kernels/operations/shared/bit_move.h"

namespace ketstream::kernels {

struct Marginal {
  // The bits of an amplitude's index that are measured, and their places in an outcome.
  uint32_t measured = 0;
  BitMove to_outcome;

  int64_t outcomes() const { return int64_t{1} << std::popcount(measured); }
};

// The listed qubits make an outcome as all qubits make an amplitude's index: the first is the
// highest bit in PennyLane's order, and the lowest in Qiskit's.
absl::StatusOr<Marginal> MarginalOf(const Program& program, const Arguments& arguments);

// The method for the projectors on the outcomes, as from ChooseMethod. A program without states has
// a Marginal only once this has accepted it, and then with no bits but the number of its outcomes.
absl::StatusOr<std::shared_ptr<const ChosenMethod>> MethodForOutcomes(const Program& program,
                                                                      const Arguments& arguments,
                                                                      bool is_gradient);

}  // namespace ketstream::kernels
