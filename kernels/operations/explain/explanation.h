// Says in words what a circuit has been compiled to.
#pragma once

#include <string>

#include "kernels/backend/backend.h"

namespace ketstream::kernels {

// The plan's passes, its memory for each row, which executor the backend gives it, and whether it
// is a chain. It must be a circuit's.
std::string ExplanationOf(const Plan& plan, const Backend& backend);

}  // namespace ketstream::kernels
