// The sizes and types of a batch of rows, and the limits on them.
#pragma once

#include <cstdint>

#include "kernels/math/scalar_type.h"

namespace ketstream::kernels {

inline constexpr int kMaxQubits = 30;
// The limits for Gram matrices and expectations that need no state vector. The second lets
// amplitudes be counted in 64 bits.
inline constexpr int kMaxFactorQubits = 4096;
inline constexpr int kMaxAmplitudeQubits = 62;
inline constexpr int kMaxPairs = kMaxQubits * (kMaxQubits - 1) / 2;
// With this many rows, a batch's input and output sizes still add up within 64 bits.
inline constexpr int64_t kMaxRows = int64_t{1} << 28;

// Input is `rows` by `columns` and output is `rows` by 2^`qubits`, both dense and row-major.
struct Shape {
  int64_t rows = 0;
  int64_t columns = 0;
  int qubits = 0;
  ScalarType input = ScalarType::kFloat64;
  ScalarType output = ScalarType::kComplex128;

  constexpr int64_t amplitudes() const { return int64_t{1} << qubits; }
  // How many bits a basis index may have.
  constexpr int index_bits() const { return qubits < 63 ? qubits : 63; }
  constexpr uint64_t row_bytes() const { return SizeOf(input) * columns; }
  constexpr uint64_t state_bytes() const { return SizeOf(output) * amplitudes(); }
  constexpr uint64_t input_bytes() const { return rows * row_bytes(); }
  constexpr uint64_t output_bytes() const { return rows * state_bytes(); }
};

// float32 for a plan of complex64 states, and otherwise float64.
constexpr ScalarType EntryType(const Shape& shape) {
  return shape.output == ScalarType::kComplex64 ? ScalarType::kFloat32 : ScalarType::kFloat64;
}

}  // namespace ketstream::kernels
