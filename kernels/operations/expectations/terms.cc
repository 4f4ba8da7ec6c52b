#include "kernels/operations/expectations/terms.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <format>

#include "absl/container/inlined_vector.h"
#include "common/error.h"

namespace ketstream::kernels {
namespace {

uint32_t BitOf(uint32_t qubit, const Program& program) {
  return Qubit0IsHigh(program) ? program.qubits - 1 - qubit : qubit;
}

// How many numbers of the batch's array a matrix takes. It is too many for any batch if the
// matrix's own sizes are.
uint64_t ValuesOf(const MatrixFactor& matrix, int qubits) {
  const uint64_t rows = uint64_t{1} << qubits;
  switch (matrix.form) {
    case MatrixForm::kDense:
      return 2 * rows * rows;
    case MatrixForm::kSparse:
      return 3 * std::min(matrix.entries, kMaxMatrixValues) + rows + 1;
    case MatrixForm::kProjector:
      return 2 * rows;
    case MatrixForm::kSpectral:
      break;
  }
  return 2 * rows * rows + rows;
}

// What is wrong, or empty.
std::string ComplaintAbout(const PauliString& term, int qubits) {
  if (!std::isfinite(term.coefficient))
    return std::format("the coefficient {} is not a finite number", term.coefficient);
  if (term.paulis.find_first_not_of("IXYZ01") != std::string::npos)
    return std::format("its paulis, {}, are not all I, X, Y, Z, 0 or 1", Quoted(term.paulis));
  if (term.paulis.size() != term.qubits.size())
    return std::format("a term has {} paulis for {} qubits", term.paulis.size(),
                       term.qubits.size());
  std::bitset<kMaxFactorQubits> named;
  const std::span<const uint32_t> of_matrix =
      term.matrix ? term.matrix->qubits : std::span<const uint32_t>();
  for (const std::span<const uint32_t> list : {std::span(term.qubits), of_matrix}) {
    for (const int64_t qubit : list) {
      if (qubit >= qubits)
        return std::format("it names qubit {}, but the state's are 0 to {}", qubit, qubits - 1);
      if (named[qubit]) return std::format("a term names qubit {} twice", qubit);
      named.set(qubit);
    }
  }
  if (term.matrix && of_matrix.empty() && named.any())
    return "a term has paulis beside a matrix on the whole state";
  return {};
}

std::string ComplaintAbout(const MatrixFactor& matrix, int qubits, uint64_t values,
                           bool is_spectral) {
  if (qubits > kMaxQubits)
    return std::format("a matrix needs states, which have up to {} qubits", kMaxQubits);
  if (is_spectral != (matrix.form == MatrixForm::kSpectral))
    return "a matrix has the spectral form in an estimate from shots, and only there";
  const uint64_t own =
      ValuesOf(matrix, matrix.qubits.empty() ? qubits : static_cast<int>(matrix.qubits.size()));
  if (matrix.offset > values || own > values - matrix.offset) {
    return std::format("its matrix takes {} numbers from {} on, but the batch has {}", own,
                       matrix.offset, values);
  }
  if (matrix.longest_row > kMaxEntriesInMatrixRow) {
    return std::format("a row of its matrix has {} entries and the limit is {}", matrix.longest_row,
                       kMaxEntriesInMatrixRow);
  }
  const auto [least, most] = matrix.eigenvalues;
  if (std::isfinite(least) && std::isfinite(most) && least <= most) return {};
  return std::format("{} to {} is no range for its matrix's eigenvalues", least, most);
}

PlacedMatrix Placed(const MatrixFactor& matrix, const Program& program) {
  const int count = matrix.qubits.empty() ? program.qubits : static_cast<int>(matrix.qubits.size());
  PlacedMatrix placed = {.form = matrix.form,
                         .qubits = count,
                         .offset = static_cast<int64_t>(matrix.offset),
                         .entries = static_cast<int64_t>(matrix.entries),
                         .longest_row = static_cast<int64_t>(matrix.longest_row)};
  for (int own = 0; own < count; ++own) {
    const int bit = matrix.qubits.empty()
                        ? own
                        : static_cast<int>(BitOf(matrix.qubits[count - 1 - own], program));
    placed.bits |= 1U << bit;
    placed.to_own.Add(bit, own);
    placed.from_own.Add(own, bit);
  }
  for (uint32_t j = 0; j < placed.in_run.size(); ++j) placed.in_run[j] = placed.from_own(j);
  for (int bit = 0, rest = 0; bit < program.qubits; ++bit) {
    if ((placed.bits >> bit & 1U) != 0) continue;
    placed.to_rest.Add(bit, rest);
    placed.from_rest.Add(rest++, bit);
  }
  return placed;
}

// A Pauli has the eigenvalues -1 and 1, a projector 0 and 1, and a product their products.
Bounds BoundsOfTerm(const PauliString& term) {
  auto [least, most] = term.matrix ? term.matrix->eigenvalues : Bounds{1, 1};
  if (term.paulis.find_first_of("XYZ") != std::string::npos) {
    most = std::max(-least, most);
    least = -most;
  } else if (term.paulis.find_first_of("01") != std::string::npos) {
    least = std::min(least, 0.0);
    most = std::max(most, 0.0);
  }
  if (term.coefficient < 0) std::swap(least, most);
  return {term.coefficient * least, term.coefficient * most};
}

// The least and the greatest eigenvalue of a sum of Z strings on a few qubits, such as a projector.
std::optional<Bounds> ExactBoundsOf(const Observable& observable) {
  constexpr size_t kMostQubits = 8;
  absl::InlinedVector<uint32_t, kMostQubits> qubits;
  std::array<double, size_t{1} << kMostQubits> diagonal = {};
  for (const PauliString& term : observable) {
    if (term.matrix) return std::nullopt;
    size_t mask = 0;
    for (size_t i = 0; i < term.qubits.size(); ++i) {
      if (term.paulis[i] == 'I') continue;
      const size_t bit = std::ranges::find(qubits, term.qubits[i]) - qubits.begin();
      if (term.paulis[i] != 'Z' || bit == kMostQubits) return std::nullopt;
      if (bit == qubits.size()) qubits.push_back(term.qubits[i]);
      mask |= size_t{1} << bit;
    }
    diagonal[mask] += term.coefficient;
  }
  // A Walsh-Hadamard transform turns the coefficients into the diagonal's entries.
  const std::span entries = std::span(diagonal).first(size_t{1} << qubits.size());
  for (size_t bit = 1; bit < entries.size(); bit *= 2) {
    for (size_t i = 0; i < entries.size(); ++i) {
      if ((i & bit) == 0)
        entries[i] += std::exchange(entries[i | bit], entries[i] - entries[i | bit]);
    }
  }
  const auto [least, most] = std::ranges::minmax(entries);
  return Bounds{least, most};
}

}  // namespace

absl::Status CheckTerms(const Arguments& arguments, const Program& program, bool is_spectral) {
  const std::vector<Observable>& given = arguments.observables;
  if (arguments.matrix_values > kMaxMatrixValues) {
    return Error(Cause::kTooLarge, std::format("the matrices have {} numbers and the limit is {}",
                                               arguments.matrix_values, kMaxMatrixValues));
  }
  uint64_t total = 0;
  for (const Observable& each : given) total += std::max<size_t>(each.size(), 1);
  if (total == 0) return Error(Cause::kBadObservable, "there must be at least one observable");
  if (total > kMaxPauliTerms) {
    return Error(Cause::kTooLarge, std::format("the observables have {} terms and the limit is {}",
                                               total, kMaxPauliTerms));
  }
  uint64_t paulis = 0;
  for (size_t i = 0; i < given.size(); ++i) {
    for (const PauliString& each : given[i]) {
      paulis += each.paulis.size();
      std::string complaint = ComplaintAbout(each, program.qubits);
      if (complaint.empty() && each.matrix)
        complaint =
            ComplaintAbout(*each.matrix, program.qubits, arguments.matrix_values, is_spectral);
      if (!complaint.empty())
        return Error(Cause::kBadObservable, std::format("observable {}: {}", i, complaint));
    }
  }
  if (paulis > kMaxPaulis) {
    return Error(Cause::kTooLarge, std::format("the observables have {} Paulis and the limit is {}",
                                               paulis, kMaxPaulis));
  }
  return absl::OkStatus();
}

PackedArrays InputsFor(const Shape& shape, const Arguments& arguments,
                       std::optional<NamedArray> cotangents) {
  PackedArrays inputs = {{RowsOf(shape)}};
  if (cotangents) inputs.arrays.push_back(*cotangents);
  if (const auto values = static_cast<int64_t>(arguments.matrix_values); values > 0)
    inputs.arrays.push_back({"matrices", ScalarType::kFloat64, 1, values});
  return inputs.arrays.size() == 1 ? PackedArrays::Unaligned(RowsOf(shape)) : inputs;
}

bool IsPauliString(const PauliString& term) {
  return !term.matrix && term.paulis.find_first_of("01") == std::string::npos;
}

bool IsIdentity(const PauliString& term) {
  return !term.matrix && term.paulis.find_first_not_of('I') == std::string::npos;
}

PauliTerm TermOf(const PauliString& given, uint32_t observable, const Program& program) {
  PauliTerm term = {.coefficient = given.coefficient, .observable = observable};
  for (size_t i = 0; i < given.qubits.size(); ++i) {
    const uint32_t bit = 1U << BitOf(given.qubits[i], program);
    const char pauli = given.paulis[i];
    if (pauli == 'X' || pauli == 'Y') term.flips |= bit;
    if (pauli == 'Z' || pauli == 'Y') term.signs |= bit;
    // Y is -i Z X.
    if (pauli == 'Y') term.imaginary = !term.imaginary;
    if (pauli == 'Y' && term.imaginary) term.coefficient = -term.coefficient;
  }
  return term;
}

GeneralTerm GeneralTermOf(const PauliString& given, const Program& program) {
  GeneralTerm term = {TermOf(given, 0, program)};
  for (size_t i = 0; i < given.qubits.size(); ++i) {
    const uint32_t bit = 1U << BitOf(given.qubits[i], program);
    if (given.paulis[i] == '0' || given.paulis[i] == '1') term.projected |= bit;
    if (given.paulis[i] == '1') term.kept |= bit;
  }
  if (given.matrix) term.matrix = Placed(*given.matrix, program);
  return term;
}

Bounds BoundsOf(const Observable& observable) {
  if (observable.size() > 2) {
    if (const std::optional<Bounds> exact = ExactBoundsOf(observable)) return *exact;
  }
  Bounds sum = {0, 0};
  for (const PauliString& term : observable) {
    const Bounds own = BoundsOfTerm(term);
    sum = {sum.least + own.least, sum.most + own.most};
  }
  return sum;
}

}  // namespace ketstream::kernels
