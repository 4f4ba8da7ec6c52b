// The catalogue's encodings as circuits, which is how they get their gradients and their chains.
#pragma once

#include <optional>

#include "kernels/circuit/circuit.h"
#include "kernels/encodings/catalogue.h"

namespace ketstream::kernels {

// The circuit for rows of `columns` values, with the `pairs` of any entanglement. There is none for
// a basis encoding, nor if it would have more gates than a circuit may.
std::optional<circuit::Circuit> CircuitOf(const Program& encoding, uint64_t columns,
                                          const Pairs& pairs);

}  // namespace ketstream::kernels
