// The job for expectations in basis states. kernels/backend/job.h says what a job is.
#pragma once

#include "kernels/math/gram.h"
#include "kernels/operations/expectations/chain_jobs.h"

namespace ketstream::kernels {

// A Pauli string's expectation in a basis state is 0 if it has an X or a Y, and otherwise 1 or -1
// by the parity of the bits under its Zs. A projector gives 0 or 1. An index is a term and a row.
struct MeasureBasis {
  Shape shape;
  Basis family;
  RealInput input;
  const chain::Term* terms;
  const chain::Letter* letters;
  // The results, as [term's number][row]. That is how chain::AddUpTerms takes them for a bond of 1.
  double* partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i % shape.rows;
    const chain::Term term = terms[i / shape.rows];
    double value = term.coefficient;
    for (uint32_t k = term.begin; k < term.end; ++k) {
      const auto [qubit, pauli] = letters[k];
      if (pauli == 'X' || pauli == 'Y') value = 0;
      if (pauli == 'I' || value == 0) continue;
      // The qubits beyond an index's bits are 0.
      const double z = family.from_bits || qubit < shape.index_bits()
                           ? BlochVector(shape, family, input, row, qubit, Unreported())[2]
                           : 1;
      value *= pauli == 'Z' ? z : (pauli == '0' ? 1 + z : 1 - z) / 2;
    }
    partial_sums[term.number * shape.rows + row] = value;
  }
};

}  // namespace ketstream::kernels
