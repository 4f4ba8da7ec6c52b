// Says in words what a circuit has been compiled to.
#pragma once

#include <string>

#include "kernels/encodings/program.h"

namespace ketstream::kernels {

// The plan's passes, its memory for each row, and whether it is a chain. It must be a circuit's.
std::string ExplanationOf(const Plan& plan);

}  // namespace ketstream::kernels
