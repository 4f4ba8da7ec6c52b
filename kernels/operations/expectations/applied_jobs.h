// The jobs that apply an observable O to states, for the observables that the Pauli kernels can't
// measure: those with a projector or a matrix, and the squares of long sums.
//
//   psi --ApplyPaulis, and ApplyTerm for each other term--> O psi
//
//   <O> = Re <psi|O psi>          <O^2> = <O psi|O psi>
//
// kernels/backend/job.h says what a job is.
#pragma once

#include "kernels/backend/primitives.h"
#include "kernels/operations/expectations/matrix_form.h"
#include "kernels/operations/shared/bit_move.h"

namespace ketstream::kernels {

// Sets `to` to an operator times `from` or, if `adds`, adds that.
struct Application {
  AnyArray from;
  AnyArray to;
  int qubits;
  bool adds = false;
  // If this has data, row r is also multiplied by twice cotangents[r * stride] and by its scale.
  RealInput cotangents = {};
  int64_t stride = 0;
  CotangentScales scales = {};

  KETSTREAM_INLINE double Factor(int64_t row) const {
    return cotangents.data == nullptr ? 1 : 2 * (cotangents[row * stride] * scales.Of(row));
  }
};

// Applies a sum of Pauli strings, whose `observable` is 0. An index is one PauliShare.
struct ApplyPaulis {
  Application application;
  const PauliTerm* terms;
  int count;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    application.from.type == ScalarType::kComplex64 ? Run<float>(i) : Run<double>(i);
  }
  template <typename Real>
  KETSTREAM_INLINE void Run(int64_t i) const {
    const OnStates on = {terms, count, application.qubits, application.from};
    const int64_t row = i >> on.share_bits();
    const Real one = 1;
    on.ShareOf(static_cast<const Complex<Real>*>(on.states.data), i)
        .Apply(terms, count, &one, application.Factor(row), application.adds,
               static_cast<Complex<Real>*>(application.to.data) + (row << on.qubits));
  }
};

// A term's matrix, and the bits of an amplitude's index that it acts on.
struct PlacedMatrix {
  MatrixForm form = MatrixForm::kDense;
  // How many qubits it has, which is 0 for a term with no matrix.
  int qubits = 0;
  uint32_t bits = 0;
  // Between an amplitude's index and the matrix's own.
  BitMove to_own;
  BitMove from_own;
  // from_own of each number below 32, so that a run of the matrix's columns needs only one move.
  std::array<uint32_t, 32> in_run = {};
  // Between an amplitude's index and a number that is made of all of its other bits.
  BitMove to_rest;
  BitMove from_rest;
  // As in MatrixFactor.
  int64_t offset = 0;
  int64_t entries = 0;
  int64_t longest_row = 0;

  // The batch's array of matrices is aligned only to a real number.
  KETSTREAM_INLINE Complex<double> Entry(const double* matrices, int64_t number) const {
    return {matrices[offset + 2 * number], matrices[offset + 2 * number + 1]};
  }

  // The sum over one run of up to 32 columns j, from `first` on, of entry number `entry` + j times
  // the amplitude of that column. The column 0 has the amplitude at `origin`.
  template <bool kConjugates>
  KETSTREAM_INLINE Complex<double> RunTimesState(const double* matrices, int64_t entry,
                                                 uint32_t first, AnyArray states,
                                                 int64_t origin) const {
    const auto sum_of = [&](const auto* amplitudes) {
      Complex<double> sum = {};
      for (int j = 0; j < (qubits < 5 ? 1 << qubits : 32); ++j) {
        const Complex<double> own = Entry(matrices, entry + first + j);
        sum = sum + Complex<double>{own.re, kConjugates ? -own.im : own.im} *
                        Cast<double>(amplitudes[in_run[j]]);
      }
      return sum;
    };
    const int64_t at = origin + from_own(first);
    return states.type == ScalarType::kComplex64 ? sum_of(&states.At<Complex<float>>(at))
                                                 : sum_of(&states.At<Complex<double>>(at));
  }
};

// A Pauli string, times projectors on single qubits, times a matrix, all on different qubits.
struct GeneralTerm {
  PauliTerm pauli;
  // The projectors keep the amplitudes whose index & projected equals kept.
  uint32_t projected = 0;
  uint32_t kept = 0;
  PlacedMatrix matrix;
};

// For the matrix |v><v|, sums conj(v[j]) psi[j, rest] over up to 2^kBits values of j. Each `rest`
// has two outputs, for the real and the imaginary part. An index is a row, a partial sum and a
// `rest`.
struct SumOverlaps {
  static constexpr int kBits = 5;
  AnyArray states;
  int qubits;
  PlacedMatrix matrix;
  const double* matrices;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int rest_bits = qubits - matrix.qubits;
    const int own_bits = matrix.qubits < kBits ? matrix.qubits : kBits;
    const int64_t row = i >> (qubits - own_bits);
    const auto rest = static_cast<uint32_t>(i & ((1 << rest_bits) - 1));
    const auto sum_index = static_cast<uint32_t>(i >> rest_bits & (partial_sums.in_row - 1));
    const int64_t first = (row << qubits) + matrix.from_rest(rest);
    const Complex<double> sum =
        matrix.RunTimesState<true>(matrices, 0, sum_index << own_bits, states, first);
    partial_sums.At(row, sum_index, 2 * int64_t{rest}) = sum.re;
    partial_sums.At(row, sum_index, 2 * int64_t{rest} + 1) = sum.im;
  }
};

// Applies one general term. An index is an amplitude.
struct ApplyTerm {
  Application application;
  GeneralTerm term;
  const double* matrices;
  // For a projector on a vector, the totals of SumOverlaps.
  const Complex<double>* overlaps;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i >> application.qubits;
    const auto index = static_cast<uint32_t>(i - (row << application.qubits));
    if ((index & term.projected) != term.kept) {
      if (!application.adds) application.to.Set(i, {});
      return;
    }
    const PauliTerm& pauli = term.pauli;
    Complex<double> value = MatrixTimesState(row, index ^ pauli.flips);
    if (pauli.imaginary) value = {-value.im, value.re};
    const double sign = circuit::IsOdd(index & pauli.signs) ? -1 : 1;
    value = value * (sign * pauli.coefficient * application.Factor(row));
    application.to.Set(i, application.adds ? application.to[i] + value : value);
  }

  KETSTREAM_INLINE Complex<double> MatrixTimesState(int64_t row, uint32_t index) const {
    const PlacedMatrix& matrix = term.matrix;
    const int64_t origin = (row << application.qubits) + (index & ~matrix.bits);
    if (matrix.qubits == 0) return application.from[origin];
    const int64_t own = matrix.to_own(index);
    const int64_t size = int64_t{1} << matrix.qubits;
    Complex<double> sum = {};
    switch (matrix.form) {
      case MatrixForm::kProjector:
        return matrix.Entry(matrices, own) *
               overlaps[(row << (application.qubits - matrix.qubits)) + matrix.to_rest(index)];
      case MatrixForm::kDense:
      case MatrixForm::kSpectral:
        for (uint32_t column = 0; column < 1U << matrix.qubits; column += 32)
          sum = sum +
                matrix.RunTimesState<false>(matrices, own * size, column, application.from, origin);
        break;
      case MatrixForm::kSparse: {
        // A client may write anything here at any time, so each position is kept within bounds.
        const auto within = [&](int64_t at, int64_t most) {
          const double value = matrices[matrix.offset + 2 * matrix.entries + at];
          return value >= 0 && value <= static_cast<double>(most) ? static_cast<int64_t>(value) : 0;
        };
        const int64_t begin = within(matrix.entries + own, matrix.entries);
        const int64_t end = within(matrix.entries + own + 1, matrix.entries);
        for (int64_t k = begin; k < end && k < begin + matrix.longest_row; ++k)
          sum = sum + matrix.Entry(matrices, k) *
                          application.from[origin + matrix.from_own(within(k, size - 1))];
      }
    }
    return sum;
  }
};

// Sums Re conj(left) right over up to 2^kBits amplitudes, and multiplies that by `factor`. An index
// is a row and a partial sum.
struct SumProducts {
  static constexpr int kBits = 5;
  AnyArray left;
  AnyArray right;
  int qubits;
  double factor;
  // Only the amplitudes count whose index has the bits `kept`, beside its `free_qubits` free ones.
  uint32_t kept;
  int free_qubits;
  // The free bits that one index sums over, and the move from its partial sum to the others.
  uint32_t own_bits;
  BitMove from_sum;
  double* partial_sums;

  constexpr int sum_bits() const { return free_qubits < kBits ? 0 : free_qubits - kBits; }

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i >> sum_bits();
    const int64_t first = (row << qubits) + (kept | from_sum(i - (row << sum_bits())));
    double sum = 0;
    uint32_t own = 0;
    do {
      const Complex<double> a = left[first + own];
      const Complex<double> b = right[first + own];
      sum += a.re * b.re + a.im * b.im;
      own = (own - own_bits) & own_bits;
    } while (own != 0);
    partial_sums[i] = factor * sum;
  }
};

// The variance <O^2> - <O>^2, which rounding could take below 0. An index is a row and an
// observable.
struct SubtractSquares {
  // For each row, the observables' means and then their second moments.
  RealInput moments;
  int64_t observables;
  AnyArray out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t at = i + i / observables * observables;
    const double variance = moments[at + observables] - moments[at] * moments[at];
    out.Set(i, {variance < 0 ? 0 : variance, 0});
  }
};

}  // namespace ketstream::kernels
