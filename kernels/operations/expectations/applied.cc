#include "kernels/operations/expectations/applied.h"

#include <algorithm>

#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {
namespace {

bool IsProjector(const PlacedMatrix& matrix) {
  return matrix.qubits > 0 && matrix.form == MatrixForm::kProjector;
}

PartialSums OverlapSums(const PlacedMatrix& matrix, int qubits, double* first) {
  return {first, int64_t{1} << std::max(matrix.qubits - SumOverlaps::kBits, 0),
          int64_t{2} << (qubits - matrix.qubits)};
}

// Leaves the totals at the start of `arrays.sums`.
void AddOverlaps(Sequence& sequence, const PlacedMatrix& matrix, const Application& application,
                 int64_t rows, const AppliedArrays& arrays) {
  PartialSums partial_sums = OverlapSums(matrix, application.qubits, arrays.sums);
  // A row's only partial sums are its totals.
  if (partial_sums.in_row > 1) partial_sums.first += rows * partial_sums.outputs;
  const double summed = 1 << std::min(matrix.qubits, +SumOverlaps::kBits);
  sequence.Add(
      SumOverlaps{application.from, application.qubits, matrix, arrays.matrices, partial_sums},
      rows * partial_sums.in_row * partial_sums.outputs / 2, {32 * summed, 30 + 15 * summed});
  if (partial_sums.in_row > 1)
    AddTotals(sequence,
              {partial_sums, {arrays.sums, ScalarType::kFloat64}, partial_sums.outputs, 1}, rows);
}

}  // namespace

uint64_t AppliedSumsInRow(const Observables& observables, int qubits) {
  if (observables.applied.empty()) return 0;
  int64_t most = int64_t{1} << std::max(qubits - SumProducts::kBits, 0);
  for (const Observables::Applied& each : observables.applied) {
    for (const GeneralTerm& term : each.general) {
      if (!IsProjector(term.matrix)) continue;
      const PartialSums sums = OverlapSums(term.matrix, qubits, nullptr);
      most = std::max(most, (sums.in_row + 1) * sums.outputs);
    }
  }
  return most;
}

Effort EffortOf(const GeneralTerm& term, ScalarType states) {
  const PlacedMatrix& matrix = term.matrix;
  const auto products = static_cast<double>(matrix.form == MatrixForm::kSparse ? matrix.longest_row
                                            : IsProjector(matrix) ? 1
                                                                  : int64_t{1} << matrix.qubits);
  return {(2 + products / 4) * static_cast<double>(SizeOf(states)), 15 + 12 * products};
}

void AddApplication(Sequence& sequence, const Observables::Applied& observable,
                    Application application, int64_t rows, const AppliedArrays& arrays) {
  const ScalarType type = application.from.type;
  const int share_bits = OnStates{.qubits = application.qubits}.share_bits();
  for (const Observables::Chunk& chunk : observable.chunks) {
    sequence.Add(ApplyPaulis{application, arrays.terms + chunk.begin, chunk.end - chunk.begin},
                 rows << share_bits, EffortOf(chunk, type));
    application.adds = true;
  }
  for (const GeneralTerm& term : observable.general) {
    if (IsProjector(term.matrix)) AddOverlaps(sequence, term.matrix, application, rows, arrays);
    sequence.Add(ApplyTerm{application, term, arrays.matrices,
                           reinterpret_cast<const Complex<double>*>(arrays.sums)},
                 rows << application.qubits, EffortOf(term, type));
    application.adds = true;
  }
}

}  // namespace ketstream::kernels
