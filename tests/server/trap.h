#pragma once

namespace ketstream::testing {

// Leaves the current GPU's context with an error that every later call reports.
void RunKernelThatTraps();

}  // namespace ketstream::testing
