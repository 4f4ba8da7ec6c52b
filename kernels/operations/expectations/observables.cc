#include "kernels/operations/expectations/observables.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <format>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "common/error.h"
#include "kernels/compiler/chain.h"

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

ChainTerms InChain(std::span<const Observable> given) {
  ChainTerms out = {.first_terms = {0}};
  for (const Observable& observable : given) {
    for (const auto& [coefficient, paulis, qubits] : observable) {
      const auto begin = static_cast<uint32_t>(out.letters.size());
      for (size_t i = 0; i < qubits.size(); ++i)
        out.letters.push_back({static_cast<uint16_t>(qubits[i]), paulis[i]});
      if (qubits.empty()) out.letters.push_back({0, 'I'});
      std::ranges::sort(std::span(out.letters).subspan(begin), {}, &chain::Letter::qubit);
      out.terms.push_back({coefficient, begin, static_cast<uint32_t>(out.letters.size()),
                           static_cast<uint32_t>(out.terms.size())});
    }
    out.first_terms.push_back(out.terms.size());
  }
  const auto span_of = [&](const chain::Term& term) -> size_t {
    return out.letters[term.end - 1].qubit - out.letters[term.begin].qubit + 1;
  };
  std::ranges::stable_sort(out.terms, std::greater(), span_of);
  for (int64_t left = std::ssize(out.terms); left > 0; --left)
    out.unfinished.resize(span_of(out.terms[left - 1]), left);
  return out;
}

bool IsCheaper(const ChainTerms& terms, const Program& program) {
  if (program.qubits > kMaxQubits) return true;
  // In flops, where a chain's count four times, since they run at about a quarter of the speed. Up
  // to a tile, its many launches would cost more than any of them.
  const auto passages = static_cast<double>(
      std::reduce(terms.unfinished.begin(), terms.unfinished.end(), int64_t{2} * program.qubits));
  return program.qubits > circuit::kTileBits &&
         4 * 32 * std::pow(program.chain->bond(), 3) * passages <
             std::ldexp(50 + 4 * static_cast<double>(terms.terms.size()), program.qubits);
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

absl::StatusOr<std::shared_ptr<const Observables>> Observables::From(
    std::span<const Observable> given, const Program& program, bool needs_states) {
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
  auto checked = std::make_shared<Observables>(Observables{.count = std::ssize(given)});
  Observables& out = *checked;
  if (!needs_states) std::ranges::transform(given, std::back_inserter(out.bounds), BoundsOf);
  if (std::holds_alternative<Basis>(program.family)) {
    out.in_chain = InChain(given);
    return checked;
  }
  if (program.chain != nullptr && !needs_states) {
    if (IsCheaper(out.in_chain.emplace(InChain(given)), program)) return checked;
    out.in_chain.reset();
  }
  for (uint32_t i = 0; i < given.size(); ++i) {
    if (given[i].empty()) out.terms.push_back({.observable = i});
    for (const PauliString& each : given[i]) out.terms.push_back(TermOf(each, i, program));
  }
  std::ranges::stable_sort(out.terms, {}, [](const PauliTerm& term) {
    return std::tuple(term.observable, term.flips, term.imaginary);
  });
  out.chunks = ChunksOf(out.terms);
  return checked;
}

uint64_t Observables::bytes() const {
  const uint64_t common = std::span(bounds).size_bytes();
  if (!in_chain) return common + std::span(terms).size_bytes();
  return common + std::span(in_chain->terms).size_bytes() +
         std::span(in_chain->letters).size_bytes();
}

}  // namespace ketstream::kernels
