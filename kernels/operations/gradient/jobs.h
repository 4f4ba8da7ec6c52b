// The jobs that a gradient is made of, beside the backend's backward pass. kernels/backend/job.h
// says what a job is.
#pragma once

#include "kernels/backend/primitives.h"
#include "kernels/compiler/row_gradients.h"
#include "kernels/math/families.h"

namespace ketstream::kernels {

// Bounds the norm of each row's cotangent from above, by the sum of the given numbers' magnitudes.
// For expectations, each is multiplied by its terms' coefficients. An index is a row and a partial
// sum.
struct SumCotangentSizes {
  RealInput given;
  // The real numbers that a row has in `given`.
  int64_t in_row;
  // Null unless the cotangents are those of expectations.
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

// A group of rows whose gradients are being worked out.
struct GradientGroup : BackwardGroup {
  AnyArray rows;
  CotangentScales scales;
  // The probes' matrix elements and the gradients, each as [number][row].
  double* elements;
  double* gradients;

  KETSTREAM_INLINE circuit::RowGradients Row(int64_t row) const {
    const auto stride = static_cast<uint32_t>(shape.rows);
    return {
        code, adjoint, {values + row, stride}, {elements + row, stride}, {gradients + row, stride}};
  }
};

// One stage of the scalar arithmetic on each row: a level of its values, the gradients of its
// recipes' factors, or a level of the gradients that are gathered from uses. An index is a number,
// counted from `first`, and a row.
struct RowArithmetic {
  enum class What : uint8_t { kValues, kGradientsOfRecipes, kGradientsFromUses };
  GradientGroup group;
  What what;
  uint32_t first;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i % group.shape.rows;
    const uint32_t number = first + i / group.shape.rows;
    const circuit::RowGradients own = group.Row(row);
    if (what == What::kGradientsOfRecipes) return own.OfRecipe(number);
    if (what == What::kGradientsFromUses) {
      own.gradients[number] = own.FromUses(number);
      return;
    }
    // The forward pass has reported any fault.
    circuit::Evaluate(group.code, number, {group.rows.data, group.rows.type}, group.shape.columns,
                      row, own.values, [](Fault /*fault*/) {});
  }
};

// The two sums that the derivative of psi = v / |v| needs, where v is a padded row. Output 0 is Re
// <psi|lambda>. Output 1 is the norm, taken as Re <psi|v>, which squares nothing and so can't
// overflow.
struct Project {
  GradientGroup group;
  // The rows of the amplitude start, and their length.
  AnyArray amplitudes;
  int64_t columns;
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
      const Complex<double> value = k < columns ? amplitudes[row * columns + k] : pad;
      along += state.re * cotangent.re + state.im * cotangent.im;
      norm += state.re * value.re + state.im * value.im;
    }
    partial_sums.At(row, i % partial_sums.in_row, 0) = along;
    partial_sums.At(row, i % partial_sums.in_row, 1) = norm;
  }
};

// Writes each row's gradient: what came through its angles, plus what came through an amplitude
// start. An index is a row and a column.
struct WriteRowGradient {
  GradientGroup group;
  // Whether the states start from the rows.
  bool has_start;
  StartColumns start;
  // Project's totals, or null if the rows aren't divided by their norms.
  const double* projections;
  // Row r starts at out[r * out_stride].
  AnyArray out;
  int64_t out_stride;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i / group.shape.columns;
    const int64_t column = i % group.shape.columns;
    const double unscale = group.scales.Of(row, -1);
    Complex<double> gradient = {};
    if (has_start && column >= start.first && column < group.shape.columns - start.after) {
      const int64_t at = (row << group.shape.qubits) + start.AmplitudeAt(column);
      gradient = projections == nullptr
                     ? group.cotangents[at] * unscale
                     : (group.cotangents[at] - group.states[at] * projections[2 * row]) * unscale *
                           (1 / projections[2 * row + 1]);
      if (start.in_pairs && (column - start.first) % 2 != 0) gradient.re = gradient.im;
    }
    const int64_t of_column = group.adjoint.gradients.columns + column;
    if (of_column < int64_t{group.adjoint.gradients.end})
      gradient.re += group.Row(row).gradients[of_column] * unscale;
    out.Set(row * out_stride + column, gradient);
  }
};

// Writes each row's own gradient of the weights, for a Jacobian. An index is a row and a weight.
struct WriteWeightGradient {
  // As [weight][row], and still multiplied by the scales.
  const double* gradients;
  int64_t rows;
  int64_t weights;
  CotangentScales scales;
  // Row r starts at out[r * out_stride].
  double* out;
  int64_t out_stride;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i / weights;
    const int64_t weight = i - row * weights;
    out[row * out_stride + weight] = gradients[weight * rows + row] * scales.Of(row, -1);
  }
};

struct Fill {
  AnyArray out;
  double value;

  KETSTREAM_INLINE void operator()(int64_t i) const { out.Set(i, {value, 0}); }
};

}  // namespace ketstream::kernels
