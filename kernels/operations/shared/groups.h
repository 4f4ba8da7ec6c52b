// What the operations that take their rows in groups have in common.
#pragma once

#include <algorithm>

#include "kernels/backend/sequence.h"
#include "kernels/operations/operation.h"
#include "kernels/operations/shared/total_jobs.h"

namespace ketstream::kernels {

// How many rows go in a group. The groups are of about one size, and their amplitudes can be
// counted in 32 bits.
inline int64_t RowsInGroup(const Shape& shape, uint64_t group_bytes, uint64_t row_bytes) {
  const int64_t most = std::clamp<int64_t>(static_cast<int64_t>(group_bytes / row_bytes), 1,
                                           1 << (30 - circuit::PaddedQubits(shape.qubits)));
  return shape.rows <= most ? std::max<int64_t>(shape.rows, 1)
                            : CeilDiv(shape.rows, CeilDiv(shape.rows, most));
}

inline int64_t SumsInRow(const Backend& backend, int qubits) {
  return int64_t{1} << std::max(qubits - backend.traits().summed_qubits, 0);
}

// Folds partial sums until one thread can add up what is left of each output, and returns those.
inline PartialSums AddFolds(Sequence& sequence, PartialSums partial_sums, int64_t rows) {
  for (; partial_sums.left() > Fold::kWidth; partial_sums.stride *= Fold::kWidth) {
    sequence.Add(Fold{partial_sums},
                 rows * CeilDiv(partial_sums.left(), Fold::kWidth) * partial_sums.outputs,
                 {8 * Fold::kWidth, 200});
  }
  return partial_sums;
}

// Adds `collect`, after as many folds as its partial sums need.
inline void AddTotals(Sequence& sequence, Collect collect, int64_t rows) {
  const PartialSums& partial_sums = collect.partial_sums =
      AddFolds(sequence, collect.partial_sums, rows);
  sequence.Add(collect, rows * partial_sums.outputs,
               {8.0 * static_cast<double>(partial_sums.left() + 1), 100});
}

}  // namespace ketstream::kernels
