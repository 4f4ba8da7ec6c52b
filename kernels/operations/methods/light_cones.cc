#include "kernels/operations/methods/light_cones.h"

#include <algorithm>
#include <map>
#include <queue>

#include "absl/container/flat_hash_map.h"
#include "kernels/operations/methods/pauli_sets.h"

namespace ketstream::kernels {
namespace {

using circuit::Gate;

bool Commute(PauliSet a, PauliSet b) { return a == 0 || (a == b && a != kAllPaulis); }

// For each qubit that the terms name, the Paulis that they have there.
absl::flat_hash_map<uint32_t, PauliSet> SetsAtTheEnd(std::span<const ConeTerm> terms) {
  absl::flat_hash_map<uint32_t, PauliSet> sets;
  for (const ConeTerm& term : terms) {
    for (size_t i = 0; i < term.string->qubits.size(); ++i) {
      const PauliSet own = SetOf(term.string->paulis[i]);
      PauliSet& set = sets[term.string->qubits[i]];
      if (own != 0) set = Commute(set, own) ? own : kAllPaulis;
    }
  }
  return sets;
}

}  // namespace

ConeFinder::ConeFinder(const circuit::Circuit& circuit, std::span<const Observable> observables)
    : circuit_(circuit), gates_on_(circuit.qubits) {
  for (uint32_t i = 0; i < circuit.gates.size(); ++i)
    ForEachQubit(circuit.gates[i],
                 [&](uint32_t qubit, PauliSet) { gates_on_[qubit].push_back(i); });
  for (uint32_t i = 0; i < observables.size(); ++i) {
    for (const PauliString& each : observables[i])
      terms_.push_back({&each, i, static_cast<uint32_t>(terms_.size())});
  }
}

Cone ConeFinder::Whole() const {
  int64_t visits = 0;
  return Of(terms_, visits);
}

std::vector<Cone> ConeFinder::Apart() const {
  // So many take some tenths of a second.
  constexpr int64_t kMostVisits = 1 << 21;
  std::map<std::vector<uint32_t>, std::vector<ConeTerm>> by_qubits;
  for (const ConeTerm& term : terms_) {
    std::vector<uint32_t> qubits = term.string->qubits;
    std::ranges::sort(qubits);
    by_qubits[std::move(qubits)].push_back(term);
  }
  if (by_qubits.size() < 2) return {};
  std::vector<Cone> cones;
  int64_t visits = 0;
  for (auto& [qubits, terms] : by_qubits) {
    cones.push_back(Of(std::move(terms), visits));
    // With a state vector at hand, cones that are nearly as wide can't be cheaper.
    const bool is_wide =
        circuit_.qubits <= kMaxQubits && std::ssize(cones.back().qubits) + 1 >= circuit_.qubits;
    if (visits > kMostVisits || is_wide) return {};
  }
  return cones;
}

Cone ConeFinder::Of(std::vector<ConeTerm> terms, int64_t& visits) const {
  Cone cone = {.terms = std::move(terms)};
  absl::flat_hash_map<uint32_t, PauliSet> sets = SetsAtTheEnd(cone.terms);
  // The latest gate comes first. One may be there several times, once for each of its qubits.
  std::priority_queue<uint32_t> next;
  const auto follow = [&](uint32_t qubit, uint32_t before) {
    const auto after = std::ranges::lower_bound(gates_on_[qubit], before);
    if (after != gates_on_[qubit].begin()) next.push(after[-1]);
  };
  for (const auto& [qubit, set] : sets) {
    if (set != 0) follow(qubit, circuit_.gates.size());
  }
  for (; !next.empty(); ++visits) {
    const uint32_t number = next.top();
    while (!next.empty() && next.top() == number) next.pop();
    const Gate& gate = circuit_.gates[number];
    const auto set_of = [&](uint32_t qubit) -> PauliSet {
      const auto found = sets.find(qubit);
      return found == sets.end() ? 0 : found->second;
    };
    bool matters = false;
    ForEachQubit(gate,
                 [&](uint32_t qubit, PauliSet own) { matters |= !Commute(set_of(qubit), own); });
    if (matters) cone.gates.push_back(number);
    ForEachQubit(gate, [&](uint32_t qubit, PauliSet own) {
      if (matters) sets[qubit] = Commute(set_of(qubit), own) ? own : kAllPaulis;
      if (set_of(qubit) != 0) follow(qubit, number);
    });
  }
  std::ranges::reverse(cone.gates);
  for (const auto& [qubit, set] : sets) cone.qubits.push_back(qubit);
  std::ranges::sort(cone.qubits);
  return cone;
}

}  // namespace ketstream::kernels
