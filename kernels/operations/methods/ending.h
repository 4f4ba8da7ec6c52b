// Moves the CX and SWAP gates at the end of a cone into its terms, which stay Pauli strings. On a
// state vector those gates compute nothing, but they can take a whole pass to move the amplitudes.
#pragma once

#include "kernels/operations/methods/light_cones.h"

namespace ketstream::kernels {

// For a cone of up to kMaxQubits. The result has the same qubits and the same expectations. Its
// terms point into `strings`, which this fills.
Cone WithoutEnding(Cone cone, const circuit::Circuit& circuit, std::vector<PauliString>& strings);

}  // namespace ketstream::kernels
