// How the matrix in an observable's term is given. Its numbers are in the batch's array "matrices",
// which is of float64. A complex number takes two of those, and the matrix has n = 2^qubits rows.
#pragma once

#include <cstdint>

namespace ketstream::kernels {

enum class MatrixForm : uint8_t {
  kDense,      // The n x n complex entries, row by row.
  kSparse,     // Compressed rows: the complex entries, their columns, and n + 1 starts of rows.
  kProjector,  // |v><v|, as the n complex entries of v.
  kSpectral,   // U^H diag(d) U, as the dense unitary U and then the n real eigenvalues d.
};

}  // namespace ketstream::kernels
