// The terms of observables: their checks, their form for kernels, and their eigenvalues' range.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "kernels/operations/expectations/applied_jobs.h"
#include "kernels/operations/operation.h"

namespace ketstream::kernels {

// The limits on all of a batch's observables together.
inline constexpr uint64_t kMaxPauliTerms = 16'384;
inline constexpr uint64_t kMaxPaulis = 32 * kMaxPauliTerms;
// Terms with a projector or a matrix, and squares that are applied, each take kernels of their own.
inline constexpr uint64_t kMaxAppliedTerms = 4096;
inline constexpr uint64_t kMaxMatrixValues = uint64_t{1} << 31U;
inline constexpr uint64_t kMaxEntriesInMatrixRow = uint64_t{1} << 20U;

// Names an observable that is malformed, and refuses too many. Matrices are in the spectral form if
// `is_spectral`, and otherwise in any other.
absl::Status CheckTerms(const Arguments& arguments, const Program& program, bool is_spectral);

// The rows, and the array of matrices if the arguments have one. `cotangents` go between those.
PackedArrays InputsFor(const Shape& shape, const Arguments& arguments,
                       std::optional<NamedArray> cotangents = std::nullopt);

bool IsPauliString(const PauliString& term);
bool IsIdentity(const PauliString& term);

// These two are only for a program that has states. The first reads only the Paulis.
PauliTerm TermOf(const PauliString& given, uint32_t observable, const Program& program);
GeneralTerm GeneralTermOf(const PauliString& given, const Program& program);

// A range that holds all of the observable's eigenvalues.
Bounds BoundsOf(const Observable& observable);

}  // namespace ketstream::kernels
