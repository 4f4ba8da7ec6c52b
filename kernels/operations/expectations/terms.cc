#include "kernels/operations/expectations/terms.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <format>

#include "absl/container/inlined_vector.h"
#include "common/error.h"

namespace ketstream::kernels {
namespace {

// What is wrong, or empty.
std::string ComplaintAbout(const PauliString& term, int qubits) {
  if (!std::isfinite(term.coefficient))
    return std::format("the coefficient {} is not a finite number", term.coefficient);
  if (term.paulis.find_first_not_of("IXYZ") != std::string::npos)
    return std::format("its paulis, {}, are not all I, X, Y or Z", Quoted(term.paulis));
  if (term.paulis.size() != term.qubits.size())
    return std::format("a term has {} paulis for {} qubits", term.paulis.size(),
                       term.qubits.size());
  std::bitset<kMaxFactorQubits> named;
  for (const int64_t qubit : term.qubits) {
    if (qubit >= qubits)
      return std::format("it names qubit {}, but the state's are 0 to {}", qubit, qubits - 1);
    if (named[qubit]) return std::format("a term names qubit {} twice", qubit);
    named.set(qubit);
  }
  return {};
}

// The least and the greatest eigenvalue of a sum of Z strings on a few qubits, such as a projector.
std::optional<Bounds> ExactBoundsOf(const Observable& observable) {
  constexpr size_t kMostQubits = 8;
  absl::InlinedVector<uint32_t, kMostQubits> qubits;
  std::array<double, size_t{1} << kMostQubits> diagonal = {};
  for (const PauliString& term : observable) {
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

absl::Status CheckTerms(std::span<const Observable> given, const Program& program) {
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
      if (const std::string complaint = ComplaintAbout(each, program.qubits); !complaint.empty())
        return Error(Cause::kBadObservable, std::format("observable {}: {}", i, complaint));
    }
  }
  if (paulis > kMaxPaulis) {
    return Error(Cause::kTooLarge, std::format("the observables have {} Paulis and the limit is {}",
                                               paulis, kMaxPaulis));
  }
  return absl::OkStatus();
}

PauliTerm TermOf(const PauliString& given, uint32_t observable, const Program& program) {
  PauliTerm term = {.coefficient = given.coefficient, .observable = observable};
  for (size_t i = 0; i < given.qubits.size(); ++i) {
    const uint32_t qubit = given.qubits[i];
    const uint32_t bit = 1U << (Qubit0IsHigh(program) ? program.qubits - 1 - qubit : qubit);
    const char pauli = given.paulis[i];
    if (pauli == 'X' || pauli == 'Y') term.flips |= bit;
    if (pauli == 'Z' || pauli == 'Y') term.signs |= bit;
    // Y is -i Z X.
    if (pauli == 'Y') term.imaginary = !term.imaginary;
    if (pauli == 'Y' && term.imaginary) term.coefficient = -term.coefficient;
  }
  return term;
}

// Each Pauli string but the identity has the eigenvalues -1 and 1.
Bounds BoundsOf(const Observable& observable) {
  if (observable.size() > 2) {
    if (const std::optional<Bounds> exact = ExactBoundsOf(observable)) return *exact;
  }
  double centre = 0;
  double radius = 0;
  for (const PauliString& term : observable) {
    const bool is_identity = term.paulis.find_first_not_of('I') == std::string::npos;
    centre += is_identity ? term.coefficient : 0;
    radius += is_identity ? 0 : std::abs(term.coefficient);
  }
  return {centre - radius, centre + radius};
}

}  // namespace ketstream::kernels
