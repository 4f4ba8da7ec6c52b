// Observables, checked and ordered for the kernels. Each is measured in one of four ways:
//
//   by a method  with no whole state vector: kernels/operations/methods/method.h
//   in a chain   term by term, from the site tensors that Gram matrices use: chain_jobs.h
//   plain        a sum of Pauli strings, straight from the states: kernels/backend/paulis.h
//   applied      any other, through its product with the states: applied_jobs.h
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/paulis.h"
#include "kernels/backend/sequence.h"
#include "kernels/operations/expectations/chain_jobs.h"
#include "kernels/operations/expectations/terms.h"
#include "kernels/operations/operation.h"
#include "kernels/operations/shared/total_jobs.h"

namespace ketstream::kernels {

struct ChainTerms {
  // The terms that span more qubits come first.
  std::vector<chain::Term> terms;
  std::vector<chain::Letter> letters;
  // Where each observable's terms start, and then where the last one's end.
  std::vector<uint32_t> first_terms;
  // For each k, how many terms span more than k qubits.
  std::vector<int64_t> unfinished;
};

struct Observables {
  // Terms that are taken in one pass over the states.
  struct Chunk {
    int begin;
    int end;
    // How many observables have terms in it, and how often the amplitudes have to be moved.
    int observables;
    int moves;
  };
  static constexpr int kMostInChunk = 32;

  struct Applied {
    // Which observable this is, and whether that is the square of the sum below.
    uint32_t number;
    bool is_squared;
    // The sum's Pauli strings, and its other terms.
    std::vector<Chunk> chunks;
    std::vector<GeneralTerm> general;

    // What it counts for, towards kMaxAppliedTerms.
    size_t weight() const { return std::max<size_t>(general.size(), is_squared ? 1 : 0); }
  };

  // A Jacobian takes the observables one at a time. So they are all applied, and their sizes have
  // the `observable` 0.
  enum class Use : uint8_t { kExpectations, kGradient, kJacobian };

  // Checks the observables, and names a bad one. For expectations, they are prepared for the
  // program's chain if that is cheaper. That choice doesn't depend on the rows.
  //
  // With `moments`, K observables become 2 K: each without its multiples of the identity, and then
  // the squares of those.
  static absl::StatusOr<std::shared_ptr<const Observables>> From(const Arguments& arguments,
                                                                 const Program& program, Use use,
                                                                 bool moments);

  // The memory that this holds, and that the loops of one group take for it.
  uint64_t bytes() const;

  int64_t count = 0;
  // The range of each observable's expectation.
  std::vector<Bounds> bounds;
  // If this is set and the program has no states, it is in the place of all that follows.
  std::shared_ptr<const ChosenMethod> method;
  // Set for a chain or a basis state, in the place of all that follows.
  std::optional<ChainTerms> in_chain;

  //   | plain terms | a size for each applied observable | the applied ones' Pauli strings |
  //
  // The plain terms are in the order of their observables. Unless there are none, each observable
  // has at least one, which for an applied observable is zero. A size is a term whose coefficient
  // bounds the observable's norm, for SumCotangentSizes.
  std::vector<PauliTerm> terms;
  int plain_terms = 0;
  // The chunks of the plain terms.
  std::vector<Chunk> chunks;
  std::vector<Applied> applied;
};

// For a task of the operation `expectations`.
inline std::shared_ptr<const Observables> ObservablesOf(const Task& task) {
  return std::any_cast<std::shared_ptr<const Observables>>(task.checked);
}

// What a chunk takes for one share of a state.
inline Effort EffortOf(const Observables::Chunk& chunk, ScalarType states) {
  return {16.0 * static_cast<double>(SizeOf(states)) * (1 + chunk.moves),
          100.0 * (chunk.end - chunk.begin + chunk.moves + chunk.observables)};
}

}  // namespace ketstream::kernels
