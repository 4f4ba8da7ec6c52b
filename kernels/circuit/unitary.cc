#include "kernels/circuit/unitary.h"

#include <algorithm>

namespace ketstream::kernels::circuit {
namespace {

size_t SideOf(const Entries& matrix) { return matrix.size() == 4 ? 2 : 4; }

Entries MatrixProduct(const Entries& a, const Entries& b) {
  const size_t side = SideOf(a);
  Entries product(a.size());
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t k = 0; k < side; ++k) product[i] += a[i / side * side + k] * b[k * side + i % side];
  }
  return product;
}

// U U* - I, which is zero for a unitary U.
Entries DefectOf(const Entries& matrix) {
  Entries defect = MatrixProduct(matrix, AdjointOf(matrix));
  for (size_t i = 0; i < defect.size(); i += SideOf(matrix) + 1) defect[i] -= 1;
  return defect;
}

bool IsWithin(const Entries& defect, double tolerance) {
  return std::ranges::all_of(defect, [=](auto entry) { return std::abs(entry) <= tolerance; });
}

}  // namespace

Entries AdjointOf(const Entries& matrix) {
  const size_t side = SideOf(matrix);
  Entries adjoint(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i)
    adjoint[i] = std::conj(matrix[i % side * side + i / side]);
  return adjoint;
}

bool IsNearlyUnitary(const Entries& matrix) { return IsWithin(DefectOf(matrix), 1e-6); }

Entries NearestUnitary(Entries matrix) {
  // A step of the Newton-Schulz iteration, U - (U U* - I) U / 2, squares the defect. So two steps
  // take 1e-6 below rounding.
  for (int step = 0; step < 2; ++step) {
    const Entries defect = DefectOf(matrix);
    if (IsWithin(defect, 0x1p-52)) break;
    const Entries change = MatrixProduct(defect, matrix);
    for (size_t i = 0; i < matrix.size(); ++i) matrix[i] -= change[i] / 2.0;
  }
  return matrix;
}

}  // namespace ketstream::kernels::circuit
