#include "kernels/operations/expectations/observables.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/compiler/chain.h"

namespace ketstream::kernels {
namespace {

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
  ABSL_RETURN_IF_ERROR(CheckTerms(given, program));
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
