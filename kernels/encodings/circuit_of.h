// The catalogue's encodings as circuits, which is how they get their gradients and their chains.
#pragma once

#include <optional>

#include "kernels/circuit/circuit.h"
#include "kernels/encodings/catalogue.h"

namespace ketstream::kernels {

// For rows of `columns` values, and the `pairs` of any entanglement. Empty for a basis, and for
// more gates than a circuit may have.
std::optional<circuit::Circuit> CircuitOf(const Program& encoding, uint64_t columns,
                                          const Pairs& pairs);

}  // namespace ketstream::kernels
