// The catalogue of built-in encodings: their names, their options, and the kernel family of each.
#pragma once

#include <complex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/encodings/program.h"

namespace ketstream::kernels {

using Pairs = std::vector<std::pair<int64_t, int64_t>>;
using Entanglement = std::variant<std::string, Pairs>;

// An option left unset takes the encoding's default. Setting one that it lacks is an error.
struct Options {
  std::optional<std::complex<double>> pad_with;
  std::optional<std::string> rotation;
  std::optional<int64_t> reps;
  std::optional<double> alpha;
  std::optional<Entanglement> entanglement;
};

struct Encoding {
  std::string_view name;
  std::string_view equals;
  RowLength row_length;
  int min_qubits = 1;
  int max_gram_qubits = kMaxFactorQubits;
  int max_expect_qubits = kMaxFactorQubits;
  // Exactly the options that the encoding has are set.
  Options defaults;
  // Takes `defaults` overlaid with the request's options, whose ranges have been checked.
  absl::StatusOr<Family> (*family)(const Options& options, int qubits);
};

std::span<const Encoding> Encodings();

// The pairs that an entanglement stands for, not yet checked against the number of qubits.
absl::StatusOr<Pairs> PairsOf(const Entanglement& entanglement, int qubits);

// The name that a circuit has in messages and metrics.
inline constexpr std::string_view kCircuitName = "circuit";

// The names of the options that are set.
std::vector<std::string_view> OptionNames(const Options& options);

// The fewest and the most values in a row, for n qubits.
std::pair<uint64_t, uint64_t> ColumnRange(RowLength length, uint64_t n);

// Such as "1 to 2^n values".
std::string_view Describe(RowLength length);

}  // namespace ketstream::kernels
