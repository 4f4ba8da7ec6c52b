// The jobs that expectations and gradients are made of. kernels/executor.h says what a job is.
#pragma once

#include <bit>

#include "common/sizes.h"
#include "kernels/circuit/gradients.h"
#include "kernels/plan.h"
#include "kernels/training/bounds.h"
#include "kernels/training/paulis.h"

namespace ketstream::kernels::training {

// Partial sums. For each of some rows, each part has a number for each slot.
struct PartialSums {
  double* first;
  int64_t in_row;
  int64_t outputs;
  // After folding, only every so manyth part counts.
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

// Adds each run of kWidth parts into its first.
struct Fold {
  static constexpr int64_t kWidth = 32;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t runs = CeilDiv(partial_sums.left(), kWidth);
    const int64_t output = i % partial_sums.outputs;
    const int64_t row = i / partial_sums.outputs / runs;
    const int64_t begin = i / partial_sums.outputs % runs * kWidth;
    partial_sums.At(row, begin, output) =
        partial_sums.Sum(row, begin, std::min(begin + kWidth, partial_sums.left()), output);
  }
};

// Stores each slot's total. The first `added` slots add to what is there.
struct Collect {
  PartialSums partial_sums;
  AnyArray out;
  int64_t row_stride;
  int64_t output_stride;
  int64_t added = 0;
  // The first `bounded` slots are finished expectations, with these bounds.
  const Bounds* bounds = nullptr;
  int64_t bounded = 0;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t output = i % partial_sums.outputs;
    const int64_t row = i / partial_sums.outputs;
    const int64_t at = row * row_stride + output * output_stride;
    const double total =
        partial_sums.Sum(row, 0, partial_sums.left(), output) + (output < added ? out[at].re : 0);
    out.Set(at, {output < bounded ? bounds[output].Clamp(total) : total, 0});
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

// Bounds the norm of each row's cotangent from above: by the sum of the given numbers' magnitudes,
// each times its terms' coefficients if they belong to observables. An index is a row and a part.
struct SumCotangentSizes {
  RealInput given;
  // The real numbers that a row has in `given`.
  int64_t in_row;
  // Null if the cotangents are those of states.
  const PauliTerm* terms;
  // The number of terms, or else `in_row`.
  int64_t summands;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i / partial_sums.in_row;
    double sum = 0;
    for (int64_t k = i % partial_sums.in_row; k < summands; k += partial_sums.in_row) {
      sum += std::fabs(terms != nullptr
                           ? terms[k].coefficient * given[row * in_row + terms[k].observable]
                           : given[row * in_row + k]);
    }
    partial_sums.At(row, i % partial_sums.in_row, 0) = sum;
  }
};

// Copies the cotangents of states, times their rows' scales. An index is an amplitude.
struct ScaleCotangents {
  AnyArray from;
  AnyArray to;
  int qubits;
  CotangentScales scales;

  KETSTREAM_INLINE void operator()(int64_t i) const { to.Set(i, from[i] * scales.Of(i >> qubits)); }
};

// Some terms, and the states that they act on. An index is one PauliShare.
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

// Each engine runs this in its own way, and adds up the shares of a part. A slot is an observable,
// counted from the first term's.
struct Measure {
  OnStates on;
  PartialSums partial_sums;
};

// The states' cotangents, from those of their expectations.
struct Observe {
  OnStates on;
  // Real, and of the states' precision.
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

// A group of rows on its way back through a circuit. Its numbers are side by side.
struct BackwardGroup {
  Shape shape;
  circuit::Code code;
  circuit::AdjointCode adjoint;
  AnyArray rows;
  AnyArray states;
  AnyArray cotangents;
  CotangentScales scales;
  double* values;
  double* elements;
  double* gradients;

  KETSTREAM_INLINE circuit::RowGradients Row(int64_t row) const {
    const auto stride = static_cast<uint32_t>(shape.rows);
    return {
        code, adjoint, {values + row, stride}, {elements + row, stride}, {gradients + row, stride}};
  }
};

// One stage of the work on each row's numbers, from the number `first` on.
struct RowArithmetic {
  enum class What : uint8_t { kValues, kGradientsOfRecipes, kGradientsFromUses };
  BackwardGroup group;
  What what;
  uint32_t first;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i % group.shape.rows;
    const uint32_t number = first + i / group.shape.rows;
    const circuit::RowGradients own = group.Row(row);
    if (what == What::kGradientsOfRecipes) return own.OfRecipe(number);
    if (what == What::kGradientsFromUses) return own.FromUses(number);
    // The way forward has reported any fault.
    circuit::Evaluate(group.code, number, {group.rows.data, group.rows.type}, group.shape.columns,
                      row, own.values, [](Fault /*fault*/) {});
  }
};

// Each engine runs this in its own way: one pass of the inverse over the states and their
// cotangents. An index is a tile, counted from `first_tile`, and a slot is one of the `probes`.
struct BackwardPass {
  BackwardGroup group;
  circuit::Pass pass;
  circuit::ProbeRange probes;
  int64_t first_tile;
  // If not, nothing needs the two arrays afterwards.
  bool stores;
  void* coefficients;
  PartialSums partial_sums;
};

// Row r's slopes of the weights go to part r % `in_row`, in the order of the rows. So the sums
// don't depend on how the rows are grouped.
struct AddUpWeights {
  BackwardGroup group;
  int64_t first_row;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t reached = std::min(partial_sums.in_row, group.shape.rows);
    const int64_t weight = i / reached;
    double& sum_index = partial_sums.At(0, (first_row + i % reached) % partial_sums.in_row, weight);
    double sum = first_row + i % reached < partial_sums.in_row ? 0 : sum_index;
    for (int64_t row = i % reached; row < group.shape.rows; row += partial_sums.in_row)
      sum += group.Row(row).gradients[group.adjoint.gradients.weights + weight] *
             group.scales.Of(row, -1);
    sum_index = sum;
  }
};

// For states that are their rows v divided by a norm. The two slots are Re <psi|lambda>, and that
// norm as Re <psi|v>, which squares nothing.
struct Project {
  BackwardGroup group;
  Complex<double> pad;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const Shape& shape = group.shape;
    const int64_t row = i / partial_sums.in_row;
    double along = 0;
    double norm = 0;
    for (int64_t k = i % partial_sums.in_row; k < shape.amplitudes(); k += partial_sums.in_row) {
      const Complex<double> state = group.states[(row << shape.qubits) + k];
      const Complex<double> cotangent = group.cotangents[(row << shape.qubits) + k];
      const Complex<double> value = k < shape.columns ? group.rows[row * shape.columns + k] : pad;
      along += state.re * cotangent.re + state.im * cotangent.im;
      norm += state.re * value.re + state.im * value.im;
    }
    partial_sums.At(row, i % partial_sums.in_row, 0) = along;
    partial_sums.At(row, i % partial_sums.in_row, 1) = norm;
  }
};

struct WriteRowGradient {
  BackwardGroup group;
  // Whether the states start from the rows.
  bool has_start;
  // Project's totals, or null if the rows aren't divided by their norms.
  const double* projections;
  AnyArray out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i / group.shape.columns;
    const int64_t column = i % group.shape.columns;
    const double unscale = group.scales.Of(row, -1);
    Complex<double> gradient = {};
    const int64_t at = (row << group.shape.qubits) + column;
    if (projections != nullptr) {
      gradient = (group.cotangents[at] - group.states[at] * projections[2 * row]) * unscale *
                 (1 / projections[2 * row + 1]);
    } else if (has_start) {
      gradient = group.cotangents[at] * unscale;
    }
    const int64_t of_column = group.adjoint.gradients.columns + column;
    if (of_column < int64_t{group.adjoint.gradients.end})
      gradient.re += group.Row(row).gradients[of_column] * unscale;
    out.Set(i, gradient);
  }
};

}  // namespace ketstream::kernels::training
