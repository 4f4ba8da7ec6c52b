// The jobs that estimate expectations from shots, beside those that draw them.
// kernels/backend/job.h says what a job is.
#pragma once

#include "kernels/circuit/gates.h"
#include "kernels/operations/expectations/applied_jobs.h"

namespace ketstream::kernels {

// Applies a matrix to one qubit. `from` may be `to`. An index is a pair of amplitudes.
struct RotateQubit {
  AnyArray from;
  AnyArray to;
  int bit;
  circuit::Matrix matrix;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t zero = i + (i >> bit << bit);
    const int64_t one = zero + (int64_t{1} << bit);
    const Complex<double> a = from[zero];
    const Complex<double> b = from[one];
    to.Set(zero, matrix[0] * a + matrix[1] * b);
    to.Set(one, matrix[2] * a + matrix[3] * b);
  }
};

// A term in a basis where it is diagonal. Its value at an amplitude's index is 0 unless
// index & projected equals kept. Otherwise it is 1 or -1, by the parity of index & signs.
struct DiagonalTerm {
  double coefficient;
  uint32_t signs;
  uint32_t projected;
  uint32_t kept;
};

// Adds up a term's values over some shots, without its coefficient. An index is a row, a partial
// sum and a term.
struct SumValues {
  static constexpr int64_t kShots = 1024;
  // The indices that each row's shots have drawn.
  const uint32_t* indices;
  int64_t shots;
  const DiagonalTerm* terms;
  // If the terms have a matrix, their values are also multiplied by its eigenvalues.
  const double* eigenvalues;
  BitMove to_eigenvalue;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const DiagonalTerm term = terms[i % partial_sums.outputs];
    const int64_t row = i / partial_sums.outputs / partial_sums.in_row;
    const int64_t begin = i / partial_sums.outputs % partial_sums.in_row * kShots;
    const uint32_t* own = indices + row * shots + begin;
    const int64_t count = shots - begin < kShots ? shots - begin : kShots;
    // The parity is folded by hand, so that the CPU's loop takes vectors.
    const auto value = [term](uint32_t index) {
      uint32_t bits = index & term.signs;
      for (uint32_t shift = 16; shift > 0; shift /= 2) bits ^= bits >> shift;
      return (index & term.projected) == term.kept ? 1 - 2 * static_cast<int>(bits & 1U) : 0;
    };
    int whole = 0;
    double sum = 0;
    if (eigenvalues == nullptr) {
      for (int64_t k = 0; k < count; ++k) whole += value(own[k]);
    } else {
      for (int64_t k = 0; k < count; ++k) sum += value(own[k]) * eigenvalues[to_eigenvalue(own[k])];
    }
    partial_sums.first[i] = sum + whole;
  }
};

// Adds up each observable's terms. An index is a row and an observable.
struct AddUpEstimates {
  // For each row, the total of each term's values.
  const double* totals;
  const DiagonalTerm* terms;
  // The terms' positions in the order of their observables, and where each observable's start there
  // and the last one's end.
  const uint32_t* positions;
  const uint32_t* first_terms;
  const Bounds* bounds;
  int64_t observables;
  int64_t shots;
  AnyArray out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t observable = i % observables;
    const double* own = totals + i / observables * first_terms[observables];
    double sum = 0;
    for (uint32_t k = first_terms[observable]; k < first_terms[observable + 1]; ++k)
      sum += terms[positions[k]].coefficient * (own[positions[k]] / static_cast<double>(shots));
    out.Set(i, {bounds[observable].Clamp(sum), 0});
  }
};

}  // namespace ketstream::kernels
