// The kernels that each backend writes in its own way: measuring and applying Pauli strings, a
// backward pass, the sum of the rows' gradients, and a whole small circuit.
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

// Makes the states' cotangents from those of their expectations. An index is one PauliShare.
struct Observe {
  OnStates on;
  // The expectations' cotangents, which are real and of the states' precision.
  const void* weights;
  int64_t observables;
  CotangentScales scales;
  bool adds;
  void* out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    on.states.type == ScalarType::kComplex64 ? Run<float>(i) : Run<double>(i);
  }
  template <typename Real>
  KETSTREAM_INLINE void Run(int64_t i) const {
    const int64_t row = i >> on.share_bits();
    const Real* own = static_cast<const Real*>(weights) + row * observables;
    on.ShareOf(static_cast<const Complex<Real>*>(on.states.data), i)
        .Apply(on.terms, on.count, own, 2 * scales.Of(row), adds,
               static_cast<Complex<Real>*>(out) + (row << on.qubits));
  }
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

// Adds up the rows' gradients of the weights. Row r of the whole task goes to partial sum
// r % `in_row`, in the order of the rows, so the totals don't depend on how the rows are grouped.
// An index is a weight, or one beyond them whose total is zero.
struct SumWeights {
  // The group's, as [weight][row], and still multiplied by the scales.
  const double* gradients;
  int64_t weights;
  int64_t first_row;
  int64_t rows;
  CotangentScales scales;
  // The sums last from one group to the next. `in_row` is a power of two, and at most the backend's
  // Traits::weight_sums.
  PartialSums partial_sums;
  // Null unless this is the last group.
  double* totals;
};

// Which of the two executors runs a circuit: the one of compiler/small_code.h, or the tiles of
// compiler/code.h. A circuit that the first can't hold always goes to the tiles.
enum class ExecutorChoice : uint8_t { kCheapest, kSmall, kTiles };

constexpr bool PrefersSmall(ExecutorChoice choice, double small_cost, double tile_cost) {
  switch (choice) {
    case ExecutorChoice::kCheapest:
      return small_cost <= tile_cost;
    case ExecutorChoice::kSmall:
      return true;
    case ExecutorChoice::kTiles:
      break;
  }
  return false;
}

// A small circuit's whole work on a group of rows.
struct SmallRun {
  enum class Result : uint8_t { kStates, kExpectations, kGradients };
  // With more terms, a few rows would take over some milliseconds.
  static constexpr size_t kMostTerms = 1024;

  // The addresses, in the backend's memory. States and their cotangents have the plan's output
  // type, and expectations and theirs its EntryType.
  struct Arrays {
    const void* rows = nullptr;
    // A circuit with an amplitude start finds that start here. kStates leaves its result here, and
    // kGradients with no terms starts from the final states that are here.
    void* states = nullptr;
    void* expectations = nullptr;

    // The rest is for kGradients. With terms it reads the expectations' cotangents, and writes the
    // sizes of its CotangentScales. Without, it reads the states' cotangents and those sizes.
    const void* given = nullptr;
    void* cotangents = nullptr;
    double* sizes = nullptr;
    // The gradients of the weights and then those of the columns that angles read, as
    // [number][row], times the scales.
    double* gradients = nullptr;
    // If set, the columns' gradients go here instead, unscaled, and with the rows' shape and type.
    void* row_gradient = nullptr;
    // Whether the states and their cotangents are stored as they were before the first gate.
    bool stores_start = false;
  };

  Result result = Result::kStates;
  Arrays arrays;
  // In host memory that outlasts the loops. Each observable has a term, and for kExpectations its
  // bounds.
  std::span<const PauliTerm> terms;
  std::span<const Bounds> bounds;
  // Backend::SmallScratchBytes of it.
  std::byte* scratch = nullptr;
};

}  // namespace ketstream::kernels
