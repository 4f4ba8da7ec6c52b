// The terms of observables: their checks, their form for kernels, and their eigenvalues' range.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "kernels/backend/primitives.h"
#include "kernels/operations/operation.h"

namespace ketstream::kernels {

// The limits on all of a batch's observables together.
inline constexpr uint64_t kMaxPauliTerms = 16'384;
inline constexpr uint64_t kMaxPaulis = 32 * kMaxPauliTerms;

// Names an observable that is malformed, and refuses too many.
absl::Status CheckTerms(std::span<const Observable> given, const Program& program);

PauliTerm TermOf(const PauliString& given, uint32_t observable, const Program& program);

// A range that holds all of the observable's eigenvalues.
Bounds BoundsOf(const Observable& observable);

}  // namespace ketstream::kernels
