// Expectations that need no state vector: those in a chain or in a basis state.
#pragma once

#include "kernels/operations/expectations/observables.h"

namespace ketstream::kernels {

// For a task whose observables have `in_chain`.
std::unique_ptr<Procedure> PlanChainExpectations(const Backend& backend, const Task& task,
                                                 uint64_t group_bytes);

}  // namespace ketstream::kernels
