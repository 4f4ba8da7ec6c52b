// The last stage of compiling a Pauli chain: the channels that carry its terms from site to site.
// They are a trie of the terms' letters, or for a gradient a matrix product operator.
#pragma once

#include <optional>

#include "kernels/operations/methods/pauli_sites.h"

namespace ketstream::kernels::pauli {

struct Channels {
  // Sets the sites' ranges of channels, and the counts of environments. Empty if those would take
  // too much memory.
  static std::optional<Channels> For(Sites& sites, bool is_gradient);

  std::vector<Channel> channels;
  std::vector<Edge> edges;
  // For expectations, by the terms' numbers.
  std::vector<Term> terms;
};

}  // namespace ketstream::kernels::pauli
