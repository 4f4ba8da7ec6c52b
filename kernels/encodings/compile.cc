#include "kernels/encodings/compile.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/error.h"
#include "kernels/circuit/check.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/compiler/chain.h"
#include "kernels/compiler/small.h"
#include "kernels/encodings/circuit_of.h"

namespace ketstream::kernels {
namespace {

using Reads = CompileFor::Reads;

template <typename Visitor>
void ForEachOption(Visitor visit) {
  visit("pad_with", &Options::pad_with);
  visit("rotation", &Options::rotation);
  visit("reps", &Options::reps);
  visit("alpha", &Options::alpha);
  visit("entanglement", &Options::entanglement);
}

absl::StatusOr<const Encoding*> Find(std::string_view name) {
  const auto found = std::ranges::find(Encodings(), name, &Encoding::name);
  if (found != Encodings().end()) return &*found;
  const std::string names = absl::StrJoin(
      Encodings(), ", ", [](std::string* out, const Encoding& each) { out->append(each.name); });
  return Error(Cause::kBadEncoding,
               absl::StrCat("unknown encoding ", Quoted(name), "; choose one of ", names));
}

absl::Status CheckRanges(const Options& options, const PlanLimits& limits) {
  if (options.pad_with &&
      !(std::isfinite(options.pad_with->real()) && std::isfinite(options.pad_with->imag()))) {
    return Error(Cause::kBadEncoding, "pad_with must be a finite number");
  }
  if (options.alpha && !std::isfinite(*options.alpha)) {
    return Error(Cause::kBadEncoding, "alpha must be a finite number");
  }
  if (options.reps && *options.reps < 1) {
    return Error(Cause::kBadEncoding, absl::StrCat("reps must be 1 or more, not ", *options.reps));
  }
  if (options.reps && *options.reps > limits.max_reps) {
    return Error(Cause::kTooLarge, absl::StrCat("reps is ", *options.reps, " and the limit is ",
                                                limits.max_reps, " (--max_reps)"));
  }
  const Pairs* pairs = options.entanglement ? std::get_if<Pairs>(&*options.entanglement) : nullptr;
  if (pairs != nullptr && pairs->size() > limits.max_pairs) {
    return Error(Cause::kTooLarge,
                 absl::StrCat("entanglement has ", pairs->size(), " pairs and the limit is ",
                              limits.max_pairs, " (--max_pairs)"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Options> WithDefaults(const Encoding& encoding, const Options& given) {
  Options options = encoding.defaults;
  std::string_view stray;
  ForEachOption([&](std::string_view name, auto member) {
    if (!(given.*member)) return;
    if (!(options.*member)) stray = name;
    options.*member = given.*member;
  });
  if (stray.empty()) return options;
  const std::string known = absl::StrJoin(OptionNames(encoding.defaults), ", ");
  return Error(Cause::kBadEncoding, absl::StrCat(encoding.name, " has no option ", stray,
                                                 "; it takes ", known.empty() ? "none" : known));
}

absl::Status CheckQubits(const Encoding& encoding, const Request& request) {
  int max_qubits = request.use.reads == Reads::kOverlaps ? encoding.max_gram_qubits : kMaxQubits;
  if (request.use.reads == Reads::kPauliStrings) max_qubits = encoding.max_expect_qubits;
  if (request.qubits >= encoding.min_qubits && request.qubits <= max_qubits)
    return absl::OkStatus();
  return Error(Cause::kBadEncoding,
               absl::StrCat(encoding.name, " takes ", encoding.min_qubits, " to ", max_qubits,
                            " qubits, not ", request.qubits));
}

// The backward pass is left null if it is beyond a limit, which fails only gradients.
void AddAdjoint(const circuit::Circuit& source, const PlanLimits& limits, Program& program) {
  if (absl::StatusOr<circuit::Adjoint> adjoint =
          circuit::Adjoint::From(source, limits.compile_bytes);
      adjoint.ok())
    program.adjoint = std::make_shared<const circuit::Adjoint>(*std::move(adjoint));
}

void AddSmall(const circuit::Circuit& source, const circuit::LoweredCircuit& lowered,
              Program& program) {
  if (std::optional<circuit::SmallCircuit> small = circuit::SmallCircuit::From(source, lowered))
    program.small = std::make_shared<const circuit::SmallCircuit>(*std::move(small));
}

absl::Status NoChain(const Program& program) {
  return Error(Cause::kBadEncoding,
               absl::StrCat(program.qubits,
                            " qubits are too many for states, so the circuit must be a chain, but ",
                            program.why_no_chain));
}

// Gives the program the circuit's chain, or the reason that it has none.
void AddChain(const circuit::Circuit& source, Program& program) {
  absl::StatusOr<chain::Chain> chain = chain::Chain::From(source);
  program.why_no_chain = chain.status().message();
  if (chain.ok()) program.chain = std::make_shared<const chain::Chain>(*std::move(chain));
}

// A state vector always wins on a few qubits, and on a circuit so deep that every light cone is
// whole.
bool MayDoWithoutStates(const circuit::Circuit& source) {
  constexpr int64_t kLeastQubits = 9;
  constexpr int64_t kMostGatesForQubit = 150;
  if (source.amplitude_pad || source.qubits < kLeastQubits) return false;
  return source.qubits > kMaxQubits ||
         std::ssize(source.gates) <= kMostGatesForQubit * source.qubits;
}

// Compiles only the angles of a circuit whose gates no family's tables have.
absl::Status AddAngles(const circuit::Circuit& source, Program& program) {
  std::shared_ptr<const circuit::Compiled> angles =
      program.chain != nullptr ? program.chain->angles() : nullptr;
  if (angles == nullptr) {
    ABSL_ASSIGN_OR_RETURN(auto expressions, circuit::CompileExpressions(source));
    angles = std::make_shared<const circuit::Compiled>(
        circuit::Compiled::OfAngles(source, std::move(expressions)));
  }
  if (program.qubits > kMaxQubits && !std::holds_alternative<Product>(program.family)) {
    program.family = Interpreted{std::move(angles), nullptr, source.qubit0_is_high};
  } else {
    program.angles = std::move(angles);
  }
  return absl::OkStatus();
}

// Gives a built-in encoding what its use needs from its circuit.
absl::Status AddFromCircuit(const Request& request, const Options& options,
                            const PlanLimits& limits, Program& program) {
  const CompileFor use = request.use;
  const bool reads_paulis = use.reads == Reads::kPauliStrings;
  const bool may_be_chain = options.entanglement.has_value()
                                ? use.reads != Reads::kAmplitudes
                                : reads_paulis && std::holds_alternative<Product>(program.family);
  if (!may_be_chain && !use.gradient) return absl::OkStatus();
  const auto [fewest, most] = ColumnRange(program.row_length, program.qubits);
  ABSL_ASSIGN_OR_RETURN(auto pairs,
                        PairsOf(options.entanglement.value_or(Pairs()), program.qubits));
  // Bind refuses columns that are out of range.
  std::optional<circuit::Circuit> source =
      CircuitOf(program, std::clamp(request.columns, fewest, most), pairs);
  const bool is_wide = program.qubits > kMaxQubits;
  if (!source) {
    if (!is_wide || !may_be_chain) return absl::OkStatus();
    return Error(Cause::kTooLarge,
                 absl::StrCat("this ", program.encoding, " has more than the ", circuit::kMaxGates,
                              " gates that a chain may have"));
  }
  if (is_wide) {
    ABSL_RETURN_IF_ERROR(circuit::Footprint::Of(*source).Within(limits.compile_bytes));
  }
  if (use.gradient && !is_wide) AddAdjoint(*source, limits, program);
  if (use.gradient && program.qubits <= circuit::kMostSmallQubits) {
    const absl::StatusOr<circuit::LoweredCircuit> lowered =
        CheckAndLower(*source, circuit::Direction::kForward, limits.compile_bytes);
    if (lowered.ok()) AddSmall(*source, *lowered, program);
  }
  if (!may_be_chain) return absl::OkStatus();
  if (!use.gradient) AddChain(*source, program);
  const bool keeps_source = reads_paulis && MayDoWithoutStates(*source);
  if (is_wide || keeps_source) {
    ABSL_RETURN_IF_ERROR(AddAngles(*source, program));
  }
  if (keeps_source) program.source = std::make_shared<const circuit::Circuit>(*std::move(source));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Program>> CompileCircuit(
    const std::shared_ptr<const circuit::Circuit>& given, const PlanLimits& limits) {
  const circuit::Circuit& source = *given;
  Program program = {.encoding = kCircuitName, .qubits = static_cast<int>(source.qubits)};
  if (MayDoWithoutStates(source)) program.source = given;
  if (source.qubits > kMaxQubits) {
    ABSL_RETURN_IF_ERROR(circuit::Check(source));
    ABSL_RETURN_IF_ERROR(circuit::Footprint::Of(source).Within(limits.compile_bytes));
    AddChain(source, program);
    if (source.amplitude_pad) return NoChain(program);
    ABSL_RETURN_IF_ERROR(AddAngles(source, program));
    return std::make_shared<const Program>(std::move(program));
  }
  constexpr auto kForward = circuit::Direction::kForward;
  ABSL_ASSIGN_OR_RETURN(auto lowered, CheckAndLower(source, kForward, limits.compile_bytes));
  AddSmall(source, lowered, program);
  Interpreted family = {std::make_shared<const circuit::Compiled>(
                            circuit::Compiled::FromLowered(source, std::move(lowered), kForward)),
                        nullptr, source.qubit0_is_high};
  if (source.amplitude_pad) {
    Normalise start = {{source.amplitude_pad->real(), source.amplitude_pad->imag()},
                       source.unit_rows};
    if (source.start_columns.padded != 0) std::swap(start.pad, family.gathered_pad);
    family.start = std::make_shared<const Program>(
        Program{kCircuitName, static_cast<int>(source.qubits), RowLength::kUpToAmplitudes, start});
    family.start_columns = source.start_columns;
  }
  program.family = family;
  AddAdjoint(source, limits, program);
  AddChain(source, program);
  return std::make_shared<const Program>(std::move(program));
}

uint64_t BytesOf(const circuit::Circuit& source) {
  uint64_t total = source.nodes.capacity() * sizeof(circuit::Node) +
                   source.gates.capacity() * sizeof(circuit::Gate);
  for (const circuit::Gate& gate : source.gates) {
    total +=
        gate.label.size() + gate.paulis.size() + std::span(gate.matrix).size_bytes() +
        sizeof(uint32_t) * (gate.qubits.size() + gate.controls.size() + gate.open_controls.size());
  }
  return total;
}

absl::Status CheckWeights(const Program& program, uint64_t wanted,
                          std::span<const double> weights) {
  if (weights.size() != wanted) {
    return Error(Cause::kBadShape,
                 absl::StrCat(program.encoding, " takes ", wanted,
                              wanted == 1 ? " weight" : " weights", ", not ", weights.size()));
  }
  const auto bad = std::ranges::find_if(weights, [](double each) { return !std::isfinite(each); });
  if (bad == weights.end()) return absl::OkStatus();
  return Error(Cause::kNotFinite, absl::StrCat("weight ", bad - weights.begin(), ": ", *bad,
                                               " is not a finite number"));
}

}  // namespace

std::vector<std::string_view> OptionNames(const Options& options) {
  std::vector<std::string_view> names;
  ForEachOption([&](std::string_view name, auto member) {
    if (options.*member) names.push_back(name);
  });
  return names;
}

std::pair<uint64_t, uint64_t> ColumnRange(RowLength length, uint64_t n) {
  switch (length) {
    case RowLength::kOne:
      return {1, 1};
    case RowLength::kQubits:
      return {n, n};
    case RowLength::kUpToQubits:
      return {1, n};
    case RowLength::kQubitsAndPairs:
      return {n * (n + 1) / 2, n * (n + 1) / 2};
    case RowLength::kUpToAmplitudes:
      break;
  }
  return {1, uint64_t{1} << std::min<uint64_t>(n, kMaxQubits)};
}

std::string_view Describe(RowLength length) {
  constexpr std::array<std::string_view, 5> kTexts = {"1 value", "n values", "1 to n values",
                                                      "n values, then one for each pair of qubits",
                                                      "1 to 2^n values"};
  return kTexts[static_cast<int>(length)];
}

absl::StatusOr<std::shared_ptr<const Program>> Compile(const Request& request,
                                                       const PlanLimits& limits) {
  if (request.circuit != nullptr) return CompileCircuit(request.circuit, limits);
  ABSL_ASSIGN_OR_RETURN(auto encoding, Find(request.encoding));
  ABSL_RETURN_IF_ERROR(CheckQubits(*encoding, request));
  ABSL_RETURN_IF_ERROR(CheckRanges(request.options, limits));
  ABSL_ASSIGN_OR_RETURN(auto options, WithDefaults(*encoding, request.options));
  const auto qubits = static_cast<int>(request.qubits);
  ABSL_ASSIGN_OR_RETURN(auto family, encoding->family(options, qubits));
  Program program = {encoding->name, qubits, encoding->row_length, family};
  ABSL_RETURN_IF_ERROR(AddFromCircuit(request, options, limits, program));
  return std::make_shared<const Program>(std::move(program));
}

uint64_t BytesOf(const Program& program) {
  // A chain holds the angles that it shares with the program.
  const bool has_own_angles = program.chain == nullptr || program.qubits <= kMaxQubits;
  const auto* gates = has_own_angles ? std::get_if<Interpreted>(&program.family) : nullptr;
  // A circuit may have a second program for its start.
  return sizeof(program) + program.why_no_chain.size() +
         (gates != nullptr ? sizeof(program) + gates->compiled->bytes() : 0) +
         (program.angles != nullptr && program.chain == nullptr ? program.angles->bytes() : 0) +
         (program.source != nullptr ? BytesOf(*program.source) : 0) +
         (program.adjoint != nullptr ? program.adjoint->bytes() : 0) +
         (program.small != nullptr ? program.small->bytes() : 0) +
         (program.chain != nullptr ? program.chain->bytes() : 0);
}

absl::Status CheckRowCount(uint64_t rows, const PlanLimits& limits) {
  if (rows <= limits.max_rows) return absl::OkStatus();
  return Error(Cause::kTooLarge, absl::StrCat("the batch has ", rows, " rows and the limit is ",
                                              limits.max_rows, " (--max_rows)"));
}

absl::StatusOr<Plan> Bind(std::shared_ptr<const Program> program, const Request& request,
                          const PlanLimits& limits) {
  if (request.use.reads == Reads::kAmplitudes && program->qubits > kMaxQubits)
    return circuit::TooWideForStates(program->qubits);
  if (request.use.reads == Reads::kOverlaps && program->qubits > kMaxQubits &&
      !program->why_no_chain.empty())
    return NoChain(*program);
  const auto* gates = std::get_if<Interpreted>(&program->family);
  const auto size = gates != nullptr ? gates->compiled->size() : circuit::Size();
  const auto [fewest, most] = gates != nullptr ? std::pair(size.inputs, size.inputs)
                                               : ColumnRange(program->row_length, program->qubits);
  if (request.columns < fewest || request.columns > most) {
    return Error(Cause::kBadShape,
                 absl::StrCat(program->encoding, " on ", program->qubits, " qubits takes ",
                              fewest == most ? "" : absl::StrCat(fewest, " to "), most,
                              most == 1 ? " value" : " values", " a row, not ", request.columns));
  }
  if (!IsComplex(request.output)) {
    return Error(Cause::kBadShape,
                 absl::StrCat("states are complex64 or complex128, not ", NameOf(request.output)));
  }
  ABSL_RETURN_IF_ERROR(CheckRowCount(request.rows, limits));
  // A circuit's rows may be complex if they are its start and no angle reads them.
  const bool takes_complex = gates != nullptr
                                 ? size.columns_read == 0 && gates->start_columns.is_whole_row()
                                 : std::holds_alternative<Normalise>(program->family);
  if (IsComplex(request.input) && !takes_complex) {
    return Error(Cause::kBadShape, absl::StrCat(program->encoding, " takes real values, not ",
                                                NameOf(request.input)));
  }
  ABSL_RETURN_IF_ERROR(CheckWeights(*program, size.weights, request.weights));
  const Shape shape = {.rows = static_cast<int64_t>(request.rows),
                       .columns = static_cast<int64_t>(request.columns),
                       .qubits = program->qubits,
                       .input = request.input,
                       .output = request.output};
  Plan plan = {std::move(program), shape};
  if (size.weights > 0) plan.weights = std::make_shared<const std::vector<double>>(request.weights);
  plan.weights_on_gpu = request.weights_on_gpu;
  return plan;
}

absl::StatusOr<Plan> MakePlan(const Request& request, const PlanLimits& limits) {
  ABSL_ASSIGN_OR_RETURN(auto program, Compile(request, limits));
  return Bind(program, request, limits);
}

}  // namespace ketstream::kernels
