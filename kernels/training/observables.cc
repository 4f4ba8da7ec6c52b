#include "kernels/training/observables.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "kernels/error.h"

namespace ketstream::kernels::training {
namespace {

absl::StatusOr<PauliTerm> TermOf(const PauliString& given, uint32_t observable,
                                 const Program& program) {
  const auto bad = [&](std::string_view complaint) {
    return Error(Cause::kBadObservable, std::format("observable {}: {}", observable, complaint));
  };
  if (!std::isfinite(given.coefficient))
    return bad(std::format("the coefficient {} is not a finite number", given.coefficient));
  if (given.paulis.find_first_not_of("IXYZ") != std::string::npos)
    return bad(std::format("its paulis, {}, are not all I, X, Y or Z", Quoted(given.paulis)));
  if (given.paulis.size() != given.qubits.size()) {
    return bad(std::format("a term has {} paulis for {} qubits", given.paulis.size(),
                           given.qubits.size()));
  }
  PauliTerm term = {.coefficient = given.coefficient, .observable = observable};
  uint32_t named = 0;
  for (size_t i = 0; i < given.qubits.size(); ++i) {
    const int64_t qubit = given.qubits[i];
    if (qubit >= program.qubits) {
      return bad(
          std::format("it names qubit {}, but the state's are 0 to {}", qubit, program.qubits - 1));
    }
    const uint32_t bit = 1U << (Qubit0IsHigh(program) ? program.qubits - 1 - qubit : qubit);
    if ((named & bit) != 0) return bad(std::format("a term names qubit {} twice", qubit));
    named |= bit;
    const char pauli = given.paulis[i];
    if (pauli == 'X' || pauli == 'Y') term.flips |= bit;
    if (pauli == 'Z' || pauli == 'Y') term.signs |= bit;
    // Y is -i Z X.
    if (pauli == 'Y' && (term.imaginary ^= true)) term.coefficient = -term.coefficient;
  }
  return term;
}

std::vector<Observables::Chunk> ChunksOf(std::span<const PauliTerm> terms) {
  // This keeps a pass over a tile short.
  constexpr int kMostTerms = 256;
  std::vector<Observables::Chunk> chunks;
  for (int t = 0; t < std::ssize(terms); ++t) {
    const bool is_new = t == 0 || terms[t].observable != terms[t - 1].observable;
    if (t == 0 || t - chunks.back().begin == kMostTerms ||
        (is_new && chunks.back().observables == Observables::kMostInChunk)) {
      chunks.push_back({t, t + 1, 1, 1});
      continue;
    }
    ++chunks.back().end;
    chunks.back().observables += is_new ? 1 : 0;
    chunks.back().moves += terms[t].MovesAs(terms[t - 1]) ? 0 : 1;
  }
  return chunks;
}

}  // namespace

absl::StatusOr<Observables> Observables::From(std::span<const Observable> given,
                                              const Program& program) {
  uint64_t total = 0;
  for (const Observable& each : given) total += std::max<size_t>(each.size(), 1);
  if (total == 0) return Error(Cause::kBadObservable, "there must be at least one observable");
  if (total > kMaxPauliTerms) {
    return Error(Cause::kTooLarge, std::format("the observables have {} terms and the limit is {}",
                                               total, kMaxPauliTerms));
  }
  Observables out;
  for (uint32_t i = 0; i < given.size(); ++i) {
    if (given[i].empty()) out.terms.push_back({.observable = i});
    for (const PauliString& each : given[i]) {
      const absl::StatusOr<PauliTerm> term = TermOf(each, i, program);
      if (!term.ok()) return term.status();
      out.terms.push_back(*term);
    }
  }
  std::ranges::stable_sort(out.terms, {}, [](const PauliTerm& term) {
    return std::tuple(term.observable, term.flips, term.imaginary);
  });
  out.chunks = ChunksOf(out.terms);
  return out;
}

}  // namespace ketstream::kernels::training
