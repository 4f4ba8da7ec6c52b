#include "kernels/operations/expectations/observables.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numeric>
#include <ranges>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/compiler/chain.h"
#include "kernels/operations/expectations/squares.h"
#include "kernels/operations/methods/choice.h"

namespace ketstream::kernels {
namespace {

ChainTerms InChain(std::span<const Observable> given) {
  ChainTerms out = {.first_terms = {0}};
  for (const Observable& observable : given) {
    for (const auto& [coefficient, paulis, qubits, matrix] : observable) {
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

// What contracting the terms with the chain's site tensors takes on one core, for a row.
double NanosecondsOf(const ChainTerms& terms, const Program& program) {
  const auto passages = static_cast<double>(
      std::reduce(terms.unfinished.begin(), terms.unfinished.end(), int64_t{2} * program.qubits));
  return (40 + 16 * std::pow(program.chain->bond(), 3)) * passages;
}

// Whether the site tensors are better than the method, if there is one, and than a state vector.
bool PrefersSites(const ChainTerms& terms, const Program& program, const ChosenMethod* method) {
  const double own = NanosecondsOf(terms, program);
  // A projector's expectation may be tiny, and the site tensors keep its relative accuracy.
  const bool has_projector =
      std::ranges::any_of(terms.letters, [](const auto& each) { return each.pauli < 'I'; });
  const MethodWithTables* rival = method != nullptr ? method->for_cpu.get() : nullptr;
  if (rival != nullptr && !has_projector && rival->method->cost.nanoseconds < own) return false;
  // Up to a tile, the many launches would cost more than any state vector.
  return program.qubits > kMaxQubits ||
         (program.qubits > circuit::kTileBits &&
          8 * own < std::ldexp(50 + 4 * static_cast<double>(terms.terms.size()), program.qubits));
}

// Sorts the terms from `first` on, so that those which move amplitudes alike are together, and cuts
// them into chunks.
std::vector<Observables::Chunk> SortIntoChunks(std::vector<PauliTerm>& terms, int first) {
  std::ranges::stable_sort(std::span(terms).subspan(first), {}, [](const PauliTerm& term) {
    return std::tuple(term.observable, term.flips, term.imaginary);
  });
  // This keeps a pass over a tile short.
  constexpr int kMostTerms = 256;
  std::vector<Observables::Chunk> chunks;
  for (int t = first; t < std::ssize(terms); ++t) {
    const bool is_new = t == first || terms[t].observable != terms[t - 1].observable;
    if (t == first || t - chunks.back().begin == kMostTerms ||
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

// What is measured: observables, of which some stand for their squares.
struct Measured {
  std::vector<Observable> sums;
  std::vector<bool> is_squared;

  bool IsPlain(size_t number) const {
    return !is_squared[number] && std::ranges::all_of(sums[number], IsPauliString);
  }
  // A chain takes projectors on single qubits too.
  bool SuitsChain() const {
    const auto has_matrix = [](const PauliString& term) { return term.matrix.has_value(); };
    return std::ranges::count(is_squared, true) == 0 &&
           std::ranges::none_of(sums | std::views::join, has_matrix);
  }
};

// A short sum is multiplied out, so that its square takes the same quick ways as any sum. Without
// states there is no other way for a long one.
absl::StatusOr<Measured> MomentsOf(std::span<const Observable> given, const Program& program) {
  constexpr uint64_t kShortSquare = 32;
  const bool has_states = program.qubits <= kMaxQubits;
  Measured measured = {{}, std::vector<bool>(2 * given.size())};
  std::ranges::transform(given, std::back_inserter(measured.sums), WithoutIdentity);
  // A term of a square has the Paulis of two terms at most.
  uint64_t paulis = 0;
  uint64_t terms_left = 4 * kMaxPauliTerms;
  for (size_t i = 0; i < given.size(); ++i) {
    const Observable sum = measured.sums[i];
    for (const PauliString& term : sum) paulis += term.paulis.size() * sum.size();
    std::optional<Observable> square;
    if (paulis <= 8 * kMaxPaulis) square = SquareOf(sum, has_states ? kShortSquare : terms_left);
    if (!square && !has_states) {
      return Error(Cause::kTooLarge,
                   std::format("observable {}: past {} qubits, a variance takes one projector or a "
                               "sum of Pauli strings, and the squares have up to {} terms in all",
                               i, kMaxQubits, 4 * kMaxPauliTerms));
    }
    terms_left -= std::min<uint64_t>(terms_left, square ? square->size() : 0);
    measured.is_squared[given.size() + i] = !square;
    measured.sums.push_back(std::move(square).value_or(sum));
  }
  return measured;
}

double NormWithin(Bounds bounds) { return std::max(-bounds.least, bounds.most); }

void AddPlain(const Measured& measured, const Program& program, Observables& out) {
  for (uint32_t i = 0; i < measured.sums.size(); ++i) {
    if (measured.sums[i].empty() || !measured.IsPlain(i)) {
      out.terms.push_back({.observable = i});
      continue;
    }
    for (const PauliString& each : measured.sums[i]) out.terms.push_back(TermOf(each, i, program));
  }
  out.chunks = SortIntoChunks(out.terms, 0);
  out.plain_terms = static_cast<int>(out.terms.size());
}

absl::Status AddApplied(const Measured& measured, const Program& program, bool is_jacobian,
                        Observables& out) {
  for (const Observables::Applied& each : out.applied)
    out.terms.push_back({NormWithin(out.bounds[each.number]), 0, 0, is_jacobian ? 0 : each.number});
  uint64_t count = 0;
  for (Observables::Applied& each : out.applied) {
    const auto first = static_cast<int>(out.terms.size());
    for (const PauliString& term : measured.sums[each.number]) {
      IsPauliString(term) ? out.terms.push_back(TermOf(term, 0, program))
                          : each.general.push_back(GeneralTermOf(term, program));
    }
    if (measured.sums[each.number].empty()) out.terms.emplace_back();
    each.chunks = SortIntoChunks(out.terms, first);
    count += each.weight();
    if (count > kMaxAppliedTerms) {
      return Error(
          Cause::kTooLarge,
          std::format("the observables have more than the limit of {} projectors, matrices "
                      "and squares of long sums",
                      kMaxAppliedTerms));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Observables>> Observables::From(const Arguments& arguments,
                                                                     const Program& program,
                                                                     Use use, bool moments) {
  ABSL_RETURN_IF_ERROR(CheckTerms(arguments, program, false));
  const std::vector<Observable>& given = arguments.observables;
  ABSL_ASSIGN_OR_RETURN(
      const Measured measured,
      (moments ? MomentsOf(given, program) : Measured{given, std::vector<bool>(given.size())}));
  auto checked = std::make_shared<Observables>(Observables{.count = std::ssize(measured.sums)});
  Observables& out = *checked;
  for (size_t i = 0; i < measured.sums.size(); ++i) {
    const Bounds own = BoundsOf(measured.sums[i]);
    out.bounds.push_back(measured.is_squared[i] ? Bounds{0, NormWithin(own) * NormWithin(own)}
                                                : own);
    if (i >= given.size() && !std::isfinite(out.bounds.back().most)) {
      return Error(
          Cause::kBadObservable,
          std::format("observable {}: its square is too large for float64", i - given.size()));
    }
  }
  if (measured.SuitsChain()) {
    const bool is_values = use == Use::kExpectations;
    const bool is_basis = std::holds_alternative<Basis>(program.family);
    const auto method =
        ChooseMethod(program, measured.sums, out.bounds, !is_values, arguments.method);
    const bool has_sites = program.chain != nullptr && arguments.method == MethodChoice::kCheapest;
    if (is_values && (is_basis || has_sites)) {
      out.in_chain = InChain(measured.sums);
      if (is_basis || PrefersSites(*out.in_chain, program, method.value_or(nullptr).get()))
        return checked;
      out.in_chain.reset();
    }
    ABSL_ASSIGN_OR_RETURN(out.method, method);
    if (program.qubits > kMaxQubits) return checked;
  }
  for (uint32_t i = 0; i < measured.sums.size(); ++i) {
    if (use == Use::kJacobian || !measured.IsPlain(i))
      out.applied.push_back({i, measured.is_squared[i]});
  }
  if (out.applied.size() < measured.sums.size()) AddPlain(measured, program, out);
  ABSL_RETURN_IF_ERROR(AddApplied(measured, program, use == Use::kJacobian, out));
  return checked;
}

uint64_t Observables::bytes() const {
  // A general term has up to four loops, and each holds a copy of it.
  uint64_t total = std::span(bounds).size_bytes() + std::span(terms).size_bytes();
  for (const Applied& each : applied)
    total += 5 * sizeof(GeneralTerm) * each.weight() + sizeof(Applied);
  if (method != nullptr) total += method->bytes();
  if (!in_chain) return total;
  return total + std::span(in_chain->terms).size_bytes() +
         std::span(in_chain->letters).size_bytes();
}

}  // namespace ketstream::kernels
