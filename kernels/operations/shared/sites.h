// Builds the site tensors of rows' chains, on either backend.
#pragma once

#include "kernels/backend/sequence.h"
#include "kernels/compiler/chain.h"

namespace ketstream::kernels::chain {

// Both functions are for a plan whose program has a chain.
uint64_t ScratchBytes(const Plan& plan);
// The output is the rows' Sites.
Loops WriteSites(const Backend& backend, const Plan& plan, const Arrays& arrays);

}  // namespace ketstream::kernels::chain
