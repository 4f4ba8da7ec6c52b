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

// Gives the program the circuit's chain. A circuit that has none is an error only if it is too wide
// for states.
absl::Status AddChain(const circuit::Circuit& source, const PlanLimits& limits, Program& program) {
  if (program.qubits > kMaxQubits) {
    ABSL_RETURN_IF_ERROR(circuit::Footprint::Of(source).Within(limits.compile_bytes));
  }
  absl::StatusOr<chain::Chain> chain = chain::Chain::From(source);
  if (!chain.ok()) {
    program.why_no_chain = chain.status().message();
    if (program.qubits <= kMaxQubits) return absl::OkStatus();
    return Error(
        DetailsOf(chain.status()),
        absl::StrCat(program.qubits,
                     " qubits are too many for states, so the circuit must be a chain, but ",
                     program.why_no_chain));
  }
  program.chain = std::make_shared<const chain::Chain>(*std::move(chain));
  if (program.qubits > kMaxQubits && !std::holds_alternative<Product>(program.family))
    program.family = Interpreted{program.chain->angles()};
  return absl::OkStatus();
}

// Gives a built-in encoding the chain or the adjoint that its use needs, from its circuit.
absl::Status AddFromCircuit(const Request& request, const Options& options,
                            const PlanLimits& limits, Program& program) {
  const bool is_gram = request.use.reads == Reads::kOverlaps;
  const bool has_pairs = options.entanglement.has_value();
  const bool wants_chain =
      (is_gram && has_pairs) || (request.use.reads == Reads::kPauliStrings &&
                                 (has_pairs || std::holds_alternative<Product>(program.family)));
  if (!wants_chain && !request.use.gradient) return absl::OkStatus();
  const auto [fewest, most] = ColumnRange(program.row_length, program.qubits);
  ABSL_ASSIGN_OR_RETURN(auto pairs,
                        PairsOf(options.entanglement.value_or(Pairs()), program.qubits));
  // Bind refuses columns that are out of range.
  const auto source = CircuitOf(program, std::clamp(request.columns, fewest, most), pairs);
  if (source && wants_chain) return AddChain(*source, limits, program);
  if (source) AddAdjoint(*source, limits, program);
  if (source && program.qubits <= circuit::kMostSmallQubits) {
    const absl::StatusOr<circuit::LoweredCircuit> lowered =
        CheckAndLower(*source, circuit::Direction::kForward, limits.compile_bytes);
    if (lowered.ok()) AddSmall(*source, *lowered, program);
  }
  if (program.qubits <= kMaxQubits) return absl::OkStatus();
  return Error(Cause::kTooLarge, absl::StrCat("this ", program.encoding, " has more than the ",
                                              circuit::kMaxGates, " gates that a chain may have"));
}

absl::StatusOr<std::shared_ptr<const Program>> CompileCircuit(const circuit::Circuit& source,
                                                              const PlanLimits& limits) {
  Program program = {.encoding = kCircuitName, .qubits = static_cast<int>(source.qubits)};
  if (source.qubits > kMaxQubits) {
    ABSL_RETURN_IF_ERROR(circuit::Check(source));
    ABSL_RETURN_IF_ERROR(AddChain(source, limits, program));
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
  ABSL_RETURN_IF_ERROR(AddChain(source, limits, program));
  return std::make_shared<const Program>(std::move(program));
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
  if (request.circuit != nullptr) return CompileCircuit(*request.circuit, limits);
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
  const auto* gates =
      program.qubits <= kMaxQubits ? std::get_if<Interpreted>(&program.family) : nullptr;
  // A circuit may have a second program for its start.
  return sizeof(program) + program.why_no_chain.size() +
         (gates != nullptr ? sizeof(program) + gates->compiled->bytes() : 0) +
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
