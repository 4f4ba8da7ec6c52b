// The catalogue of encodings, and the checks that turn a request into a Plan.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/circuit/footprint.h"
#include "kernels/plan.h"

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

enum class Purpose : uint8_t { kStates, kGram, kExpectations, kGradient };

// What a client asks for, not yet checked.
struct Request {
  std::string encoding;
  int64_t qubits = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
  ScalarType input = ScalarType::kFloat64;
  ScalarType output = ScalarType::kComplex128;
  Options options;
  Purpose purpose = Purpose::kStates;
  // If set, it takes the place of the encoding, its qubits and its options.
  std::shared_ptr<const circuit::Circuit> circuit;
  std::vector<double> weights;
};

struct PlanLimits {
  uint64_t max_rows = uint64_t{1} << 24;  // At most kMaxRows.
  int64_t max_reps = 100;
  uint64_t max_pairs = 4096;  // At most what Layered::pair_counts can hold.
  // For compiling one circuit.
  uint64_t compile_bytes = circuit::kMostCompileBytes;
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

// Not yet checked against the qubits.
absl::StatusOr<Pairs> PairsOf(const Entanglement& entanglement, int qubits);

// What stands for a circuit where an encoding has its name.
inline constexpr std::string_view kCircuitName = "circuit";

// The names of the options that are set.
std::vector<std::string_view> OptionNames(const Options& options);

// The fewest and the most values in a row, for n qubits.
std::pair<uint64_t, uint64_t> ColumnRange(RowLength length, uint64_t n);

// Such as "1 to 2^n values".
std::string_view Describe(RowLength length);

// Checks the request's encoding, qubits and options, or its circuit. For an encoding's expectations
// or gradient it also reads the columns. A gradient or a wide chain may take as long as a circuit.
absl::StatusOr<std::shared_ptr<const Program>> Compile(const Request& request,
                                                       const PlanLimits& limits);

// The memory that it holds.
uint64_t BytesOf(const Program& program);

// Checks the request's purpose and weights, and its rows, columns and types, but not the rows'
// values.
absl::StatusOr<Plan> Bind(std::shared_ptr<const Program> program, const Request& request,
                          const PlanLimits& limits);

// Both of those. It allocates nothing that grows with the batch.
absl::StatusOr<Plan> MakePlan(const Request& request, const PlanLimits& limits = {});

}  // namespace ketstream::kernels
