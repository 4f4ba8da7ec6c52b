// The jobs that sum states into marginal probabilities, and that take those probabilities'
// cotangents back to the states. kernels/backend/job.h says what a job is.
//
// Each bit of an amplitude's index has one of three parts. For example, with of = [4, 1] in
// Qiskit's order and two bits summed by a job:
//
//   bit of the index    5      4      3      2      1      0
//   its part           sum  outcome  sum    job  outcome  job
//   which bit of that   1      0      0             1
//
// One index of a job adds up |amplitude|^2 over its own bits. That gives one partial sum of one
// outcome, and those are then added in a fixed order.
#pragma once

#include <cstdint>

#include "kernels/operations/gradient/jobs.h"
#include "kernels/operations/shared/bit_move.h"

namespace ketstream::kernels {

// An index is a row, and a value of the bits that the job doesn't sum over.
struct SumSquares {
  AnyArray states;
  int qubits;
  // The bits of an amplitude's index that it sums over, and the number of the others.
  uint32_t own_bits;
  int other_qubits;
  // From its index to its first amplitude's, and from that to the outcome and to the partial sum.
  BitMove to_amplitude;
  BitMove to_outcome;
  BitMove to_sum;
  // If a row has only one partial sum for each outcome, it goes straight to `out`.
  PartialSums partial_sums;
  AnyArray out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i >> other_qubits;
    const uint32_t first = to_amplitude(static_cast<uint32_t>(i - (row << other_qubits)));
    double sum = 0;
    uint32_t own = 0;
    do {
      const Complex<double> amplitude = states[(row << qubits) + (first | own)];
      sum += amplitude.re * amplitude.re + amplitude.im * amplitude.im;
      own = (own - own_bits) & own_bits;
    } while (own != 0);
    if (partial_sums.in_row == 1) {
      out.Set(row * partial_sums.outputs + to_outcome(first), {sum > 1 ? 1 : sum, 0});
    } else {
      partial_sums.At(row, to_sum(first), to_outcome(first)) = sum;
    }
  }
};

// Stores each outcome's total. Rounding could take one just past 1, where sqrt(1 - p) is NaN. An
// index is a row and an outcome.
struct CollectProbabilities {
  PartialSums partial_sums;
  AnyArray out;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const double sum = partial_sums.Sum(i / partial_sums.outputs, 0, partial_sums.left(),
                                        i % partial_sums.outputs);
    out.Set(i, {sum > 1 ? 1 : sum, 0});
  }
};

// The cotangent c_k of outcome k's probability gives each of its amplitudes a the cotangent
// 2 c_k a. An index is an amplitude.
struct WeighAmplitudes {
  AnyArray states;
  AnyArray cotangents;
  int qubits;
  CotangentScales scales;
  RealInput given;
  int64_t outcomes;
  BitMove to_outcome;
  // Unless this is negative, it is the one outcome whose cotangent is 1, and the others' are 0.
  int64_t only_outcome;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i >> qubits;
    const uint32_t outcome = to_outcome(static_cast<uint32_t>(i - (row << qubits)));
    const double own = only_outcome < 0 ? given[row * outcomes + outcome]
                                        : static_cast<double>(only_outcome == int64_t{outcome});
    cotangents.Set(i, states[i] * (2 * (own * scales.Of(row))));
  }
};

}  // namespace ketstream::kernels
