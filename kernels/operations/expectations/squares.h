// The algebra behind variances. A variance is <O^2> - <O>^2, and both are expectations.
#pragma once

#include <optional>

#include "kernels/operations/operation.h"

namespace ketstream::kernels {

// The observable without its multiples of the identity. Those don't change a variance, and a large
// one would take its digits.
Observable WithoutIdentity(const Observable& observable);

// The square as a sum of terms. There is none if that would have more than about `most_terms`, or
// if the observable has a matrix, or a projector among several terms.
std::optional<Observable> SquareOf(const Observable& observable, uint64_t most_terms);

}  // namespace ketstream::kernels
