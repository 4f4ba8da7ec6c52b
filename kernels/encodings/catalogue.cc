// Every encoding is one entry here. docs/encodings.md has the formulas.
#include "kernels/encodings/catalogue.h"

#include <numbers>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"

namespace ketstream::kernels {
namespace {

using Factor = Product::Factor;
using Result = absl::StatusOr<Family>;

absl::StatusOr<Pairs> NamedPairs(std::string_view name, int qubits) {
  Pairs pairs;
  if (name == "full") {
    // With too many qubits for states, the first few pairs show that it is no chain either.
    for (int j = 0; j < (qubits > kMaxQubits ? 1 : qubits); ++j) {
      for (int k = j + 1; k < qubits; ++k) pairs.emplace_back(j, k);
    }
    return pairs;
  }
  // The gates are diagonal and commute, so names that differ only in order are equal.
  const bool ring = name == "circular" || name == "sca";
  if (!ring && name != "linear" && name != "reverse_linear" && name != "pairwise") {
    return Error(Cause::kBadEncoding,
                 absl::StrCat("unknown entanglement ", Quoted(name),
                              "; use full, linear, reverse_linear, pairwise, circular, sca or a "
                              "list of pairs"));
  }
  for (int k = 0; k + 1 < qubits; ++k) pairs.emplace_back(k, k + 1);
  if (ring && qubits > 2) pairs.emplace_back(qubits - 1, 0);
  return pairs;
}

Result Entangled(Layered layered, const Entanglement& entanglement, int qubits) {
  const absl::StatusOr<Pairs> pairs = PairsOf(entanglement, qubits);
  if (!pairs.ok()) return pairs.status();
  for (const auto& [first, second] : *pairs) {
    const auto [j, k] = std::minmax(first, second);
    if (j < 0 || k >= qubits || j == k) {
      return Error(Cause::kBadEncoding,
                   absl::StrCat("entanglement pair (", first, ", ", second,
                                ") must name two different qubits from 0 to ", qubits - 1));
    }
    if (qubits <= kMaxQubits)
      ++layered.pair_counts[PairIndex(static_cast<int>(j), static_cast<int>(k), qubits)];
  }
  layered.coupling = Layered::Coupling::kProduct;
  return layered;
}

// NOLINTBEGIN(bugprone-unchecked-optional-access): an entry reads only options that it defaults.

Result Amplitude(const Options& options, int /*qubits*/) {
  return Normalise{.pad = {options.pad_with->real(), options.pad_with->imag()}};
}

Result PennyLaneAngle(const Options& options, int /*qubits*/) {
  const std::string& axis = *options.rotation;
  if (axis != "X" && axis != "Y" && axis != "Z") {
    return Error(Cause::kBadEncoding,
                 absl::StrCat(R"(rotation must be "X", "Y" or "Z", not )", Quoted(axis)));
  }
  constexpr std::array kFactors = {Factor::kRotateX, Factor::kRotateY, Factor::kRotateZ};
  return Product{.factor = kFactors[axis[0] - 'X'], .scale = 0.5, .qubit0_is_high = true};
}

Result PennyLaneIqp(const Options& options, int qubits) {
  return Entangled(
      {.reps = static_cast<int>(*options.reps), .qubit0_is_high = true, .centred = true},
      *options.entanglement, qubits);
}

Result QiskitZ(const Options& options, int /*qubits*/) {
  return Product{
      .factor = Factor::kPhase, .scale = *options.alpha, .reps = static_cast<int>(*options.reps)};
}

Result QiskitZz(const Options& options, int qubits) {
  return Entangled(
      {.scale = *options.alpha, .shift = std::numbers::pi, .reps = static_cast<int>(*options.reps)},
      *options.entanglement, qubits);
}

// NOLINTEND(bugprone-unchecked-optional-access)

template <auto kFamily>
Result Fixed(const Options& /*options*/, int /*qubits*/) {
  return kFamily;
}

}  // namespace

absl::StatusOr<Pairs> PairsOf(const Entanglement& entanglement, int qubits) {
  const auto* name = std::get_if<std::string>(&entanglement);
  return name != nullptr ? NamedPairs(*name, qubits) : std::get<Pairs>(entanglement);
}

std::span<const Encoding> Encodings() {
  static const absl::NoDestructor<std::vector<Encoding>> kEncodings({
      {.name = "amplitude",
       .equals = "QDP amplitude, PennyLane AmplitudeEmbedding, Qiskit raw_feature_vector",
       .row_length = RowLength::kUpToAmplitudes,
       .max_gram_qubits = kMaxAmplitudeQubits,
       .max_expect_qubits = kMaxQubits,
       .defaults = {.pad_with = 0.0},
       .family = Amplitude},
      {.name = "basis",
       .equals = "QDP basis",
       .row_length = RowLength::kOne,
       .family = Fixed<Basis{}>},
      {.name = "angle",
       .equals = "QDP angle",
       .row_length = RowLength::kQubits,
       .family = Fixed<Product{.factor = Factor::kRotateY}>},
      {.name = "phase",
       .equals = "QDP phase",
       .row_length = RowLength::kQubits,
       .family = Fixed<Product{.factor = Factor::kPhase}>},
      {.name = "iqp-z",
       .equals = "QDP iqp-z",
       .row_length = RowLength::kQubits,
       .family = Fixed<Product{.factor = Factor::kPhase, .final_hadamard = true}>},
      {.name = "iqp",
       .equals = "QDP iqp",
       .row_length = RowLength::kQubitsAndPairs,
       .max_gram_qubits = kMaxQubits,
       .max_expect_qubits = kMaxQubits,
       .family = Fixed<Layered{.final_hadamard = true}>},
      {.name = "pennylane-angle",
       .equals = "PennyLane AngleEmbedding",
       .row_length = RowLength::kUpToQubits,
       .defaults = {.rotation = "X"},
       .family = PennyLaneAngle},
      {.name = "pennylane-basis",
       .equals = "PennyLane BasisEmbedding",
       .row_length = RowLength::kQubits,
       .family = Fixed<Basis{.from_bits = true}>},
      {.name = "pennylane-iqp",
       .equals = "PennyLane IQPEmbedding",
       .row_length = RowLength::kQubits,
       .defaults = {.reps = 1, .entanglement = "full"},
       .family = PennyLaneIqp},
      {.name = "qiskit-z",
       .equals = "Qiskit z_feature_map",
       .row_length = RowLength::kQubits,
       .defaults = {.reps = 2, .alpha = 2.0},
       .family = QiskitZ},
      {.name = "qiskit-zz",
       .equals = "Qiskit zz_feature_map",
       .row_length = RowLength::kQubits,
       .min_qubits = 2,
       .defaults = {.reps = 2, .alpha = 2.0, .entanglement = "full"},
       .family = QiskitZz},
  });
  return *kEncodings;
}

}  // namespace ketstream::kernels
