// Gram matrices, K[i][j] = |<psi(x_i)|psi(y_j)>|^2, in the terms that the kernels understand. Rows
// first become *features*, and two strips of features then give one *tile* of the matrix.
#pragma once

#include <cstdint>

#include "kernels/math/families.h"
#include "kernels/math/fault_code.h"

namespace ketstream::kernels {

// What stands for a row's state: the smallest array that gives the same inner products.
struct Features {
  enum class Form : uint8_t {
    kStates,
    // The row over its norm, then one value for all of its padding, then zeros.
    kUnitRows,
    // (x, y, z) for each qubit of a product state. Two qubits overlap by (1 + a.b) / 2.
    kBlochVectors,
    // The site tensors of kernels/compiler/chain_code.h.
    kChain,
  };
  Form form = Form::kStates;
  ScalarType type = ScalarType::kComplex128;
  int64_t length = 0;
  // A chain's bond dimension, and otherwise zero.
  int bond = 0;
  // If this isn't zero, states or unit rows are kept as the residues of kernels/math/residues.h. A
  // row then has a plane of bytes for each of the two residues of a complex number and, within
  // that, for each of so many moduli.
  int moduli = 0;

  constexpr int sides() const { return IsComplex(type) ? 2 : 1; }
  constexpr int planes() const { return sides() * moduli; }
  constexpr uint64_t row_bytes() const { return (moduli > 0 ? planes() : SizeOf(type)) * length; }
  // Residues are multiplied in fours of rows, so up to three more are read.
  constexpr uint64_t BytesFor(int64_t rows) const {
    return (rows + (rows > 0 && moduli > 0 ? 3 : 0)) * row_bytes();
  }
  constexpr Features Plain() const { return {form, type, length, bond}; }
};

// The flops in the inner products of so many entries.
constexpr double FlopsOf(const Features& features, int64_t entries) {
  const double each = IsComplex(features.type) ? 8 : 2;
  return (features.bond > 0 ? 16 * features.bond : each) *
         static_cast<double>(features.length * entries);
}

// The most slices that features of this length are worth cutting into.
int64_t MostSlices(int64_t length);

// The inner products of a small tile are split into this many slices, which run in parallel and are
// added up in double precision. It divides the features' length.
int SlicesFor(const Features& features, int64_t entries);

struct MatrixTile {
  Features features;
  // The features of `rows` rows and of `columns` rows.
  const void* left = nullptr;
  const void* right = nullptr;
  int rows = 0;
  int columns = 0;
  // The two sides are the same rows, so half is computed and the diagonal is 1.
  bool diagonal = false;
  int slices = 1;
  // Scratch of `sum_bytes()`. It starts with each slice's sums, of the features' type. A chain has
  // more for its other overlaps, and residues have int32 sums for each plane instead.
  void* sums = nullptr;
  // The result, row-major, with `stride` entries from one row to the next.
  void* entries = nullptr;
  int64_t stride = 0;
  // If set, it gets the transpose, with the same stride.
  void* mirror = nullptr;
  ScalarType entry_type = ScalarType::kFloat64;

  constexpr int64_t size() const { return int64_t{rows} * columns; }
  constexpr uint64_t bytes() const { return SizeOf(entry_type) * size(); }
  // The int32 sums in a row, which tensor cores want aligned.
  constexpr int pitch() const { return (columns + 15) / 16 * 16; }
  constexpr uint64_t sum_bytes() const {
    if (features.moduli > 0) return sizeof(int32_t) * features.planes() * slices * rows * pitch();
    return SizeOf(features.type) * (features.bond > 0 ? features.bond * features.bond : slices) *
           size();
  }
};

}  // namespace ketstream::kernels
