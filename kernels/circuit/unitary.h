// A gate's matrix is accepted if it is unitary to 1e-6, as one that was typed to six digits or
// stored in single precision is. Applied as it stands, its error would add up from gate to gate.
#pragma once

#include <complex>
#include <vector>

namespace ketstream::kernels::circuit {

// The entries of a 2 x 2 or 4 x 4 matrix, row-major.
using Entries = std::vector<std::complex<double>>;

Entries AdjointOf(const Entries& matrix);

bool IsNearlyUnitary(const Entries& matrix);

// The unitary factor of a nearly unitary matrix's polar decomposition. States and chains both apply
// this in the gate's place. A diagonal matrix stays diagonal, and a real one real.
Entries NearestUnitary(Entries matrix);

}  // namespace ketstream::kernels::circuit
