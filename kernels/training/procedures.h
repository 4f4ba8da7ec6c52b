// The procedures, and what they have in common.
#pragma once

#include <algorithm>

#include "kernels/executor.h"
#include "kernels/training/task.h"

namespace ketstream::kernels::training {

std::unique_ptr<Procedure> ForExpectations(const Kernels& kernels, const Task& task,
                                           uint64_t group_bytes);
std::unique_ptr<Procedure> ForChainExpectations(const Kernels& kernels, const Task& task,
                                                uint64_t group_bytes);
std::unique_ptr<Procedure> ForGradient(const Kernels& kernels, const Task& task,
                                       uint64_t group_bytes);

// The groups are of about one size, and their amplitudes can be counted in 32 bits.
inline int64_t RowsInGroup(const Shape& shape, uint64_t group_bytes, uint64_t row_bytes) {
  const int64_t most = std::clamp<int64_t>(static_cast<int64_t>(group_bytes / row_bytes), 1,
                                           1 << (30 - circuit::PaddedQubits(shape.qubits)));
  return shape.rows <= most ? std::max<int64_t>(shape.rows, 1)
                            : CeilDiv(shape.rows, CeilDiv(shape.rows, most));
}

inline int64_t PartsInRow(const Executor& executor, int qubits) {
  return int64_t{1} << std::max(qubits - executor.part_qubits(), 0);
}

// For one share.
inline Effort EffortOf(const Observables::Chunk& chunk, ScalarType states) {
  return {16.0 * static_cast<double>(SizeOf(states)) * (1 + chunk.moves),
          100.0 * (chunk.end - chunk.begin + chunk.moves + chunk.observables)};
}

// With as many folds before it as it needs.
inline void AddTotals(Sequence& sequence, Collect collect, int64_t rows) {
  Parts& parts = collect.parts;
  for (; parts.left() > Fold::kWidth; parts.step *= Fold::kWidth) {
    sequence.Add(Fold{parts}, rows * CeilDiv(parts.left(), Fold::kWidth) * parts.slots,
                 {8 * Fold::kWidth, 200});
  }
  sequence.Add(collect, rows * parts.slots, {8.0 * static_cast<double>(parts.left() + 1), 100});
}

}  // namespace ketstream::kernels::training
