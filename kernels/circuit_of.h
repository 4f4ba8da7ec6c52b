// The catalogue's encodings as circuits, which is how they get their gradients.
#pragma once

#include <optional>

#include "kernels/circuit/circuit.h"
#include "kernels/plan.h"

namespace ketstream::kernels {

// For rows of `columns` values. Empty for a basis, and for more gates than a circuit may have.
std::optional<circuit::Circuit> CircuitOf(const Program& encoding, uint64_t columns);

}  // namespace ketstream::kernels
