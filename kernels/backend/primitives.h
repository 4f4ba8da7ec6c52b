// The kernels on states that each backend writes in its own way: measuring Pauli strings, and the
// backward sweep, a pass at a time or for a small circuit all at once.
#pragma once

#include <algorithm>
#include <bit>
#include <span>

#include "common/sizes.h"
#include "kernels/backend/paulis.h"
#include "kernels/compiler/adjoint_code.h"
#include "kernels/math/shape.h"

namespace ketstream::kernels {

// An array of partial sums, as [row][sum][output]. Each of a row's outputs is the total of `in_row`
// of them.
struct PartialSums {
  double* first;
  int64_t in_row;
  int64_t outputs;
  // Once they have been folded, only every `stride`th partial sum counts.
  int64_t stride = 1;

  constexpr int64_t left() const { return CeilDiv(in_row, stride); }
  KETSTREAM_INLINE double& At(int64_t row, int64_t sum_index, int64_t output) const {
    return first[(row * in_row + sum_index * stride) * outputs + output];
  }
  KETSTREAM_INLINE double Sum(int64_t row, int64_t begin, int64_t end, int64_t output) const {
    double sum = 0;
    for (int64_t sum_index = begin; sum_index < end; ++sum_index) sum += At(row, sum_index, output);
    return sum;
  }
};

// The range that a result lies in. Rounding can take a sum just past it, as to <Z> = 1 + 2e-16,
// whose arccos is NaN. So each result is brought back into its range.
struct Bounds {
  double least;
  double most;

  KETSTREAM_INLINE double Clamp(double value) const {
    if (value < least) return least;
    return value > most ? most : value;
  }
};

// A layer of gates multiplies amplitudes by up to 2^104 or its inverse before it multiplies them
// back, which single precision has room for only if they are of moderate size. So the backward pass
// takes each row's cotangent times a power of two, and the gradient is divided by that. Both are
// exact.
struct CotangentScales {
  // For each row, the total from SumCotangentSizes.
  const double* sizes;

  // Brings the row's size to between 2^15 and 2^16, or with `power` -1 takes that back.
  KETSTREAM_INLINE double Of(int64_t row, int power = 1) const {
    constexpr int kBias = 1023;
    const auto biased = static_cast<int>(std::bit_cast<uint64_t>(sizes[row]) >> 52U) % 2048;
    const int exponent = sizes[row] == 0 ? 0 : 15 - std::clamp(biased - kBias, -1000, 1000);
    return std::bit_cast<double>(static_cast<uint64_t>(kBias + power * exponent) << 52U);
  }
};

// Some Pauli terms, and the states that they act on. An index is one PauliShare.
struct OnStates {
  const PauliTerm* terms;
  int count;
  int qubits;
  AnyArray states;

  constexpr int share_bits() const {
    return circuit::PaddedQubits(qubits) - circuit::kRegisterQubits;
  }
  template <typename Real>
  KETSTREAM_INLINE PauliShare<Real> ShareOf(const Complex<Real>* all, int64_t i) const {
    return {all + (i >> share_bits() << qubits), qubits,
            static_cast<uint32_t>(i & ((1 << share_bits()) - 1))};
  }
};

// Measures the terms. Output k is the observable k after that of the first term. A backend adds up
// the shares of 2^summed_qubits amplitudes into each partial sum.
struct Measure {
  OnStates on;
  PartialSums partial_sums;
};

// A group of rows on its way back through a circuit.
struct BackwardGroup {
  Shape shape;
  // The tables of the circuit's inverse.
  circuit::Code code;
  circuit::AdjointCode adjoint;
  AnyArray states;
  AnyArray cotangents;
  // The values of the angles' expressions, as [value][row].
  double* values;
};

// Applies one pass of the circuit's inverse to the states and their cotangents. An index is a tile,
// counted from `first_tile`. Output k of the partial sums is the matrix element of the pass's probe
// k.
struct BackwardPass {
  BackwardGroup group;
  circuit::Pass pass;
  circuit::ProbeRange probes;
  int64_t first_tile;
  // False if nothing needs the states or the cotangents afterwards.
  bool stores;
  void* coefficients;
  PartialSums partial_sums;
};

// The whole way back through a small circuit, from the states and their cotangents to each row's
// gradients of the weights and of its columns.
struct SmallBackward {
  // With any terms, the executor makes the states itself, and their cotangents from these of the
  // expectations. Neither is then in memory.
  struct Observed {
    std::span<const PauliTerm> terms;
    RealInput cotangents;
    int64_t observables;
    // For each row's CotangentScales. They are set to zero, since no cotangent is scaled.
    double* sizes;
  };

  BackwardGroup group;
  const void* rows;
  // As [number][row], numbered by `group.adjoint.gradients`.
  double* gradients;
  // Whether the states and the cotangents are needed as they were before the first gate.
  bool stores;
  Observed observed;
};

}  // namespace ketstream::kernels
