// Runs a GPU's kernel for small circuits on the CPU, so that a machine without a GPU tests its
// code.
#pragma once

#include "kernels/cpu/backend.h"

namespace ketstream::testing {

// Each thread of a block is a fiber, which runs from one barrier to the next. Their order changes
// at every barrier, so one that is missing gives a wrong result.
class EmulatedBlocks : public kernels::cpu::Backend {
 public:
  EmulatedBlocks() : Backend(1, kernels::ExecutorChoice::kSmall) {}

  kernels::Loops RunSmall(const kernels::Plan& plan, const kernels::SmallRun& run) const override;
};

}  // namespace ketstream::testing
