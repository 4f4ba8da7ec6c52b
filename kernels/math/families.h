// The parameters of the kernel families. Every built-in encoding is one of these, and each has
// hand-written kernels on both backends.
#pragma once

#include <array>

#include "kernels/math/shape.h"

namespace ketstream::kernels {

// Normalise family: pad the row, then divide it by its norm.
struct Normalise {
  Complex<double> pad = {0, 0};
  // If set, the norm must be 1 already, and nothing is divided. Only a circuit's start has this.
  bool unit_rows = false;
};

// Which of a row's values a circuit's amplitude start takes. With `first` 2, `in_pairs` and `after`
// 1:
//
//   | angle | angle | re 0 | im 0 | re 1 | im 1 | angle |
struct StartColumns {
  int64_t first = 0;
  bool in_pairs = false;
  int64_t after = 0;
  // Unless this is 0, the start pads only up to so many amplitudes, and the rest are 0.
  int64_t padded = 0;

  // Otherwise the amplitudes have to be gathered before they can be normalised.
  constexpr bool is_whole_row() const {
    return first == 0 && !in_pairs && after == 0 && padded == 0;
  }
  // The amplitude that a column belongs to.
  constexpr int64_t AmplitudeAt(int64_t column) const {
    return (column - first) / (in_pairs ? 2 : 1);
  }
  constexpr int64_t AmplitudesIn(int64_t columns) const { return AmplitudeAt(columns - after); }
  // Gathered amplitudes include that padding, which may be complex.
  constexpr bool gathers_pairs() const { return in_pairs || padded != 0; }
  // How many real values are gathered from each row.
  constexpr int64_t Gathered(int64_t columns) const {
    return padded != 0 ? 2 * padded : columns - first - after;
  }
};

// Product family: column k gives qubit k a two-vector, and the state is their tensor product.
struct Product {
  // With a = `scale` times the value:
  enum class Factor : uint8_t {
    kRotateX,  // (cos a, -i sin a)
    kRotateY,  // (cos a, sin a)
    kRotateZ,  // (exp(-ia), 0)
    kPhase,    // (diag(1, exp(ia)) H)^reps |0>, then H if `final_hadamard`
  };
  Factor factor = Factor::kRotateY;
  double scale = 1;
  int reps = 1;
  bool final_hadamard = false;
  bool qubit0_is_high = false;
};

// The product family's special case in which every factor is |0> or |1>.
struct Basis {
  // A row is one bit for each qubit, the most significant first, rather than one index.
  bool from_bits = false;
};

// Layered family: (D H)^reps |0>, then H if `final_hadamard`. D has the phase
// sum_k s_k b_k + sum_{j<k} w_jk pair(b_j, b_k), where s_k = `scale` x_k.
struct Layered {
  enum class Coupling : uint8_t {
    kColumns,  // pair = and; w_jk has a column of its own
    kProduct,  // pair = xor; w_jk = `scale` (`shift` - x_j) (`shift` - x_k) times its count
  };
  Coupling coupling = Coupling::kColumns;
  double scale = 1;
  double shift = 0;
  int reps = 1;
  bool final_hadamard = false;  // Only with one repetition.
  bool qubit0_is_high = false;
  // Subtracts half of every s and w from the phase, as rotations about Z do.
  bool centred = false;
  // How often each pair is named, by PairIndex.
  std::array<uint16_t, kMaxPairs> pair_counts = {};

  constexpr int transforms() const { return reps - 1 + (final_hadamard ? 1 : 0); }
};

// The index of the pair j < k among all pairs in lexicographic order.
constexpr int PairIndex(int j, int k, int qubits) {
  return j * (2 * qubits - j - 1) / 2 + k - j - 1;
}

}  // namespace ketstream::kernels
