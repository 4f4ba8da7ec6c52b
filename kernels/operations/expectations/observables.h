// Observables, which are real sums of Pauli strings, checked and ordered for the kernels.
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

  // Checks the observables, and names a bad one. Unless `needs_states`, they are prepared for the
  // program's chain if that is cheaper. That choice doesn't depend on the rows.
  static absl::StatusOr<std::shared_ptr<const Observables>> From(std::span<const Observable> given,
                                                                 const Program& program,
                                                                 bool needs_states);

  // The memory that this holds.
  uint64_t bytes() const;

  int64_t count = 0;
  // The range of each observable's expectation. A gradient needs none.
  std::vector<Bounds> bounds;
  // Set for a chain or a basis state, in the place of the terms and chunks below.
  std::optional<ChainTerms> in_chain;

  // The terms, in the order of their observables. Each observable has at least one.
  std::vector<PauliTerm> terms;
  std::vector<Chunk> chunks;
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
