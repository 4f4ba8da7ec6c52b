#include "kernels/operations/expectations/applied.h"

#include <algorithm>
#include <bit>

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

// The job for all amplitudes but those with other values than `kept` in the bits `projected`. The
// CPU sums over the lowest free bits, so that an index reads one run of memory. A GPU sums over the
// highest, so that neighbouring threads read one run together.
SumProducts ProductsOver(int qubits, uint32_t projected, uint32_t kept, Space space) {
  SumProducts job = {.qubits = qubits,
                     .factor = 1,
                     .kept = kept,
                     .free_qubits = qubits - std::popcount(projected)};
  const int first_own = space == Space::kHost ? 0 : job.sum_bits();
  for (int bit = 0, rank = 0, sum_bit = 0; bit < qubits; ++bit) {
    if ((projected >> bit & 1U) != 0) continue;
    const int among_own = rank++ - first_own;
    if (among_own >= 0 && among_own < SumProducts::kBits) {
      job.own_bits |= 1U << bit;
    } else {
      job.from_sum.Add(sum_bit++, bit);
    }
  }
  return job;
}

// The term of an observable that is a multiple of one projector, on bits or on a vector. Else null.
const GeneralTerm* LoneProjector(const Observables::Applied& observable) {
  if (observable.is_squared || !observable.chunks.empty() || observable.general.size() != 1)
    return nullptr;
  const GeneralTerm& term = observable.general.front();
  const bool is_one = term.matrix.qubits == 0 || (IsProjector(term.matrix) && term.projected == 0);
  return is_one && (term.pauli.flips | term.pauli.signs) == 0 ? &term : nullptr;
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
  double products = IsProjector(matrix) ? 1 : static_cast<double>(int64_t{1} << matrix.qubits);
  if (matrix.form == MatrixForm::kSparse) products = static_cast<double>(matrix.longest_row);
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

PartialSums AddExpectation(Sequence& sequence, const Observables::Applied& observable,
                           AnyArray states, const Shape& shape, Space space,
                           const AppliedArrays& arrays) {
  // A projector's expectation is the squared norm of what it keeps, which needs no product.
  const GeneralTerm* projector = LoneProjector(observable);
  SumProducts job;
  double* partial_sums = arrays.sums;
  if (projector == nullptr) {
    job = ProductsOver(shape.qubits, 0, 0, space);
    job.right = {arrays.product, shape.output};
    job.left = observable.is_squared ? job.right : states;
    AddApplication(sequence, observable, {states, job.right, shape.qubits}, shape.rows, arrays);
  } else if (const PlacedMatrix& vector = projector->matrix; vector.qubits > 0) {
    job = ProductsOver(shape.qubits - vector.qubits, 0, 0, space);
    job.left = job.right = {arrays.sums, ScalarType::kComplex128};
    AddOverlaps(sequence, vector, {.from = states, .qubits = shape.qubits}, shape.rows, arrays);
    partial_sums += shape.rows << (job.qubits + 1);
  } else {
    job = ProductsOver(shape.qubits, projector->projected, projector->kept, space);
    job.left = job.right = states;
  }
  if (projector != nullptr) job.factor = projector->pauli.coefficient;
  job.partial_sums = partial_sums;
  const double summed = 1 << std::popcount(job.own_bits);
  sequence.Add(job, shape.rows << job.sum_bits(),
               {2 * summed * static_cast<double>(SizeOf(job.left.type)), 20 + 8 * summed});
  return {partial_sums, int64_t{1} << job.sum_bits(), 1};
}

}  // namespace ketstream::kernels
