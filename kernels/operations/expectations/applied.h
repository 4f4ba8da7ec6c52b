// Composes the jobs of applied_jobs.h into an observable's product with a group's states.
#pragma once

#include "kernels/operations/expectations/observables.h"

namespace ketstream::kernels {

// What applying observables reads and works in, in the backend's memory.
struct AppliedArrays {
  // A copy of Observables::terms, and the batch's array of matrices.
  const PauliTerm* terms = nullptr;
  const double* matrices = nullptr;
  // Room for the group's states once more, and for AppliedSumsInRow numbers in each row.
  std::byte* product = nullptr;
  double* sums = nullptr;
};

uint64_t AppliedSumsInRow(const Observables& observables, int qubits);

// What applying a term takes for one amplitude.
Effort EffortOf(const GeneralTerm& term, ScalarType states);

// Applies the observable itself, and never its square.
void AddApplication(Sequence& sequence, const Observables::Applied& observable,
                    Application application, int64_t rows, const AppliedArrays& arrays);

// Adds the jobs that leave the observable's expectation in the partial sums that it returns.
PartialSums AddExpectation(Sequence& sequence, const Observables::Applied& observable,
                           AnyArray states, const Shape& shape, Space space,
                           const AppliedArrays& arrays);

}  // namespace ketstream::kernels
