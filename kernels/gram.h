// Gram matrices, K[i][j] = |<psi(x_i)|psi(y_j)>|^2, in the terms that the kernels understand. Rows
// first become features, and two strips of features then give one tile of the matrix.
#pragma once

#include <cstdint>

#include "kernels/fault_code.h"
#include "kernels/plan.h"

namespace ketstream::kernels {

// What stands for a row's state: the least that gives the same inner products.
struct Features {
  enum class Form : uint8_t {
    kStates,
    // The row over its norm, then one value for all of its padding, then zeros.
    kUnitRows,
    // (x, y, z) for each qubit of a product state. Two qubits overlap by (1 + a.b) / 2.
    kBlochVectors,
  };
  Form form = Form::kStates;
  ScalarType type = ScalarType::kComplex128;
  int64_t length = 0;

  constexpr uint64_t row_bytes() const { return SizeOf(type) * length; }
};

Features FeaturesOf(const Plan& plan);

// The work of so many entries' inner products.
constexpr double FlopsOf(const Features& features, int64_t entries) {
  return (IsComplex(features.type) ? 8.0 : 2.0) * static_cast<double>(features.length * entries);
}

// float32 for a plan of complex64 states, and otherwise float64.
constexpr ScalarType EntryType(const Shape& shape) {
  return shape.output == ScalarType::kComplex64 ? ScalarType::kFloat32 : ScalarType::kFloat64;
}

// The inner products of a small tile are split into this many slices, which run in parallel and are
// added up in double precision. It divides the features' length.
int SlicesFor(const Features& features, int64_t entries);

struct Tile {
  Features features;
  // The features of `rows` rows and of `columns` rows.
  const void* left = nullptr;
  const void* right = nullptr;
  int rows = 0;
  int columns = 0;
  // The two sides are the same rows, so half is computed and the diagonal is 1.
  bool diagonal = false;
  int slices = 1;
  // Scratch for `slices` times `size()` values of the features' type.
  void* sums = nullptr;
  // The result, dense and row-major.
  void* entries = nullptr;
  ScalarType entry_type = ScalarType::kFloat64;

  constexpr int64_t size() const { return int64_t{rows} * columns; }
  constexpr uint64_t bytes() const { return SizeOf(entry_type) * size(); }
};

}  // namespace ketstream::kernels
