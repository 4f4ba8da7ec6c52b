#include "kernels/operations/methods/choice.h"

#include <format>
#include <limits>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/circuit/check.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/operations/methods/cone_states.h"
#include "kernels/operations/methods/ending.h"
#include "kernels/operations/methods/growing_state.h"
#include "kernels/operations/methods/keys.h"
#include "kernels/operations/methods/pauli_chain.h"
#include "kernels/operations/methods/recent_choices.h"

namespace ketstream::kernels {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// Tries each method on the cone of all terms, and on each term's own.
class Search {
 public:
  Search(const circuit::Circuit& circuit, const circuit::Expressions& expressions,
         std::span<const Observable> observables, bool is_gradient, MethodChoice choice)
      : circuit_(circuit),
        expressions_(expressions),
        observables_(observables),
        is_gradient_(is_gradient),
        choice_(choice) {}

  // Finds the methods that take less than `state_cost`.
  void Run(const MethodCost& state_cost) {
    cpu_.least = state_cost.nanoseconds;
    gpu_.least = state_cost.GpuMicroseconds();
    const ConeFinder finder(circuit_, observables_);
    const Cone whole = finder.Whole();
    if (Allows(MethodChoice::kChain)) TryChain({&whole, 1}, why_no_chain_);
    // Finding the cones of a long line takes a while, and they hardly beat a chain of small bond.
    const bool is_short =
        cpu_.method != nullptr &&
        cpu_.least < kShortSiteNanoseconds * static_cast<double>(whole.qubits.size());
    const std::vector<Cone> apart =
        is_short || choice_ == MethodChoice::kChain ? std::vector<Cone>() : finder.Apart();
    const std::span<const Cone> narrowest = apart.empty() ? std::span(&whole, 1) : apart;
    std::string unused;
    if (Allows(MethodChoice::kConeChains) && (!apart.empty() || cpu_.method == nullptr))
      TryChain(narrowest, unused);
    if (Allows(MethodChoice::kConeStates)) {
      if (!apart.empty() && choice_ == MethodChoice::kCheapest) TryStates({&whole, 1});
      TryStates(narrowest);
    }
    if (Allows(MethodChoice::kGrowingState)) TryGrowing(whole);
  }

  const std::shared_ptr<const Method>& for_cpu() const { return cpu_.method; }
  const std::shared_ptr<const Method>& for_gpu() const { return gpu_.method; }

  std::string Refusal() const {
    return std::format(
        "{} qubits are too many for states. A chain can't take the circuit, since {}. Nor can "
        "light cones, since {}",
        circuit_.qubits, why_no_chain_, why_no_cones_);
  }

 private:
  static constexpr double kShortSiteNanoseconds = 2500;

  // The best so far for one kind of engine. The CPU's is in nanoseconds, and a GPU's in
  // microseconds.
  struct Best {
    void Offer(const std::shared_ptr<const Method>& own, double time) {
      if (time < least) *this = {own, time};
    }

    std::shared_ptr<const Method> method;
    double least = kNever;
  };

  bool Allows(MethodChoice own) const {
    return choice_ == MethodChoice::kCheapest || choice_ == own;
  }

  void Keep(absl::StatusOr<std::unique_ptr<Method>> method, std::string& why_not) {
    if (!method.ok()) {
      why_not = method.status().message();
      return;
    }
    const std::shared_ptr<const Method> own = *std::move(method);
    cpu_.Offer(own, own->cost.nanoseconds);
    gpu_.Offer(own, own->cost.GpuMicroseconds());
  }

  void TryChain(std::span<const Cone> cones, std::string& why_not) {
    Keep(pauli::ChainOf(cones, circuit_, expressions_, observables_.size(), is_gradient_), why_not);
  }

  void TryStates(std::span<const Cone> cones) {
    size_t widest = 0;
    for (const Cone& each : cones) widest = std::max(widest, each.qubits.size());
    if (widest > kMaxQubits) {
      why_no_cones_ =
          std::format("the widest has {} qubits, and the limit is {}", widest, kMaxQubits);
      return;
    }
    // A cone as wide as the circuit is only the state vector again.
    if (std::cmp_equal(widest, circuit_.qubits) && choice_ == MethodChoice::kCheapest) return;
    const MethodCost cost = ConeStatesCost(cones, is_gradient_);
    if (cost.nanoseconds >= cpu_.least && cost.GpuMicroseconds() >= gpu_.least) return;
    Keep(ConeStatesOf(cones, circuit_, expressions_, observables_.size(), is_gradient_),
         why_no_cones_);
  }

  void TryGrowing(const Cone& whole) {
    // With fewer qubits, handing the state on costs more than it saves.
    const size_t fewest = choice_ == MethodChoice::kCheapest ? 11 : kFewestSegmentedQubits;
    if (whole.qubits.size() < fewest || whole.qubits.size() > kMaxQubits) return;
    std::vector<PauliString> strings;
    const Cone cone = WithoutEnding(whole, circuit_, strings);
    const auto keep = [&](const Segmentation& segmentation) {
      Keep(GrowingStateOf(cone, segmentation, circuit_, expressions_, observables_.size(),
                          is_gradient_),
           why_no_cones_);
    };
    // Each segment costs a GPU some launches, so it takes fewer.
    const double launches = StateCost(cone.qubits.size(), 0, 0, is_gradient_).serial_microseconds;
    const Segmentation coarse =
        SegmentsOf(cone, circuit_, is_gradient_,
                   1e3 * launches * MethodCost::kTileSpeedup / MethodCost::kGpuRows);
    const Segmentation fine = SegmentsOf(cone, circuit_, is_gradient_, 0);
    // The estimate is too rough to be trusted with a smaller gain.
    constexpr double kMargin = 0.95;
    const bool suits_cpu =
        GrowingStateCost(cone, fine, is_gradient_).nanoseconds < kMargin * cpu_.least;
    const bool suits_gpu =
        GrowingStateCost(cone, coarse, is_gradient_).GpuMicroseconds() < kMargin * gpu_.least;
    if (suits_cpu) keep(fine);
    if (suits_gpu && choice_ == MethodChoice::kCheapest) keep(coarse);
  }

  const circuit::Circuit& circuit_;
  const circuit::Expressions& expressions_;
  const std::span<const Observable> observables_;
  const bool is_gradient_;
  const MethodChoice choice_;
  Best cpu_;
  Best gpu_;
  std::string why_no_chain_;
  std::string why_no_cones_;
};

// Gives a method the tables of its angles, their uses and the observables. Null stays null.
std::shared_ptr<const MethodWithTables> WithTables(std::shared_ptr<const Method> method,
                                                   const circuit::Circuit& source,
                                                   const circuit::Expressions& expressions,
                                                   std::span<const Bounds> bounds,
                                                   bool is_gradient) {
  if (method == nullptr) return nullptr;
  MethodWithTables chosen = {std::move(method)};
  std::vector<circuit::Summand> angles;
  std::vector<circuit::Factor> readers;
  for (const auto& [node, scale] : chosen.method->angles) {
    readers.push_back({.first = static_cast<uint32_t>(angles.size()), .summands = 1});
    angles.push_back({expressions.sources[node], scale});
  }
  circuit::GradientOffsets& gradients = chosen.gradients;
  gradients.values = angles.size();
  gradients.weights = gradients.values + expressions.instructions.size();
  gradients.columns = gradients.weights + source.weights;
  gradients.end = gradients.columns + source.inputs;
  circuit::UseTables uses;
  if (is_gradient) {
    uses = circuit::UsesOf({.instructions = expressions.instructions.data(),
                            .levels = expressions.levels.data(),
                            .summands = angles.data(),
                            .factors = readers.data()},
                           gradients);
  }
  chosen.levels = expressions.levels;
  chosen.tables =
      circuit::Packed::Of(expressions.instructions, expressions.constants, uses.first_uses,
                          uses.uses, angles, chosen.method->first_pieces, bounds);
  return std::make_shared<const MethodWithTables>(std::move(chosen));
}

RecentChoices::Choice ChooseAfresh(const circuit::Circuit& source,
                                   std::span<const Observable> observables,
                                   std::span<const Bounds> bounds, bool is_gradient,
                                   MethodChoice choice) {
  size_t terms = 0;
  for (const Observable& each : observables) terms += each.size();
  auto chosen = std::make_shared<ChosenMethod>();
  const bool has_states = source.qubits <= kMaxQubits && choice == MethodChoice::kCheapest;
  chosen->state_cost = has_states
                           ? StateCost(source.qubits, source.gates.size(), terms, is_gradient)
                           : MethodCost{kNever};
  ABSL_ASSIGN_OR_RETURN(const circuit::Expressions expressions,
                        circuit::CompileExpressions(source));
  Search search(source, expressions, observables, is_gradient, choice);
  search.Run(chosen->state_cost);
  if (search.for_cpu() == nullptr && search.for_gpu() == nullptr) {
    if (has_states) return nullptr;
    return Error(Cause::kBadEncoding, search.Refusal());
  }
  chosen->for_cpu = WithTables(search.for_cpu(), source, expressions, bounds, is_gradient);
  chosen->for_gpu = search.for_gpu() == search.for_cpu()
                        ? chosen->for_cpu
                        : WithTables(search.for_gpu(), source, expressions, bounds, is_gradient);
  return chosen;
}

std::string KeyOf(std::span<const Observable> observables, std::span<const Bounds> bounds,
                  bool is_gradient, MethodChoice choice) {
  std::string key = {static_cast<char>(is_gradient), static_cast<char>(choice)};
  AddToKey(key, bounds);
  for (const Observable& observable : observables) {
    AddToKey(key, std::array{observable.size()});
    for (const PauliString& term : observable)
      AddToKey(key, std::array{term.coefficient}, term.paulis, term.qubits);
  }
  return key;
}

}  // namespace

MethodWithTables::Tables MethodWithTables::At(const std::byte* address) const {
  Tables found = {.adjoint = {.gradients = gradients}};
  tables.Find(address, found.code.instructions, found.code.constants, found.adjoint.first_uses,
              found.adjoint.uses, found.angles, found.first_pieces, found.bounds);
  return found;
}

uint64_t MethodWithTables::bytes() const {
  return sizeof(*this) + method->bytes() + tables.bytes().size() +
         std::span(method->angles).size_bytes();
}

const MethodWithTables* ChosenMethod::On(const Backend& backend, ScalarType states) const {
  const bool is_cpu = backend.traits().space == Space::kHost;
  const MethodWithTables* own = (is_cpu ? for_cpu : for_gpu).get();
  if (own == nullptr || states != ScalarType::kComplex64) return own;
  // A method works in double precision. In single, a CPU's vectors hold twice as many amplitudes,
  // and most GPUs are many times as fast.
  MethodCost cost = own->method->cost;
  cost.fills_tiles = false;
  const bool is_quicker = is_cpu ? cost.nanoseconds < 0.55 * state_cost.nanoseconds
                                 : cost.GpuMicroseconds() < state_cost.GpuMicroseconds();
  return is_quicker ? own : nullptr;
}

uint64_t ChosenMethod::bytes() const {
  return sizeof(*this) + (for_cpu != nullptr ? for_cpu->bytes() : 0) +
         (for_gpu != nullptr && for_gpu != for_cpu ? for_gpu->bytes() : 0);
}

absl::StatusOr<std::shared_ptr<const ChosenMethod>> ChooseMethod(
    const Program& program, std::span<const Observable> observables, std::span<const Bounds> bounds,
    bool is_gradient, MethodChoice choice) {
  if (program.source == nullptr || choice == MethodChoice::kStates) {
    if (program.qubits <= kMaxQubits) return nullptr;
    return circuit::TooWideForStates(program.qubits);
  }
  static absl::NoDestructor<RecentChoices> recent;
  std::string key = KeyOf(observables, bounds, is_gradient, choice);
  if (std::optional<RecentChoices::Choice> known = recent->Find(program.source, key))
    return *std::move(known);
  RecentChoices::Choice chosen =
      ChooseAfresh(*program.source, observables, bounds, is_gradient, choice);
  recent->Add(program.source, std::move(key), chosen);
  return chosen;
}

}  // namespace ketstream::kernels
