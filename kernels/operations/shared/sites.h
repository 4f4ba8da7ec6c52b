// Makes rows' chains, on either engine.
#pragma once

#include "kernels/backend/job_runner.h"
#include "kernels/compiler/chain.h"

namespace ketstream::kernels::chain {

// These are for a plan whose program has a chain.
uint64_t ScratchBytes(const Plan& plan);
// The output is the rows' Sites.
Loops WriteSites(const JobRunner& jobs, const Plan& plan, const Arrays& arrays);

}  // namespace ketstream::kernels::chain
