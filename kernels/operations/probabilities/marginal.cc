#include "kernels/operations/probabilities/marginal.h"

#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/methods/choice.h"

namespace ketstream::kernels {
namespace {

// A method carries a channel for each outcome.
constexpr size_t kMostMeasuredBesideStates = 6;
constexpr size_t kMostMeasuredWithoutStates = 12;

absl::Status CheckMeasured(const Program& program, const Arguments& arguments) {
  if (!arguments.observables.empty() || arguments.matrix_values > 0)
    return Error(Cause::kBadFraming, "it has observables, but its role measures qubits");
  std::vector<bool> is_measured(program.qubits);
  for (const uint32_t qubit : arguments.measured_qubits) {
    if (qubit >= is_measured.size()) {
      return Error(Cause::kBadObservable,
                   std::format("it measures qubit {}, but the qubits are 0 to {}", qubit,
                               program.qubits - 1));
    }
    if (is_measured[qubit])
      return Error(Cause::kBadObservable, std::format("it measures qubit {} twice", qubit));
    is_measured[qubit] = true;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Marginal> MarginalOf(const Program& program, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckMeasured(program, arguments));
  const std::vector<uint32_t>& listed = arguments.measured_qubits;
  const auto qubits = static_cast<uint32_t>(program.qubits);
  const uint32_t count = listed.empty() ? qubits : listed.size();
  if (qubits > kMaxQubits) return Marginal{(1U << count) - 1};
  const bool is_reversed = Qubit0IsHigh(program);
  Marginal marginal;
  for (uint32_t k = 0; k < count; ++k) {
    const uint32_t qubit = listed.empty() ? k : listed[k];
    const uint32_t bit = is_reversed ? qubits - 1 - qubit : qubit;
    marginal.measured |= 1U << bit;
    marginal.to_outcome.Add(static_cast<int>(bit),
                            static_cast<int>(is_reversed ? count - 1 - k : k));
  }
  return marginal;
}

absl::StatusOr<std::shared_ptr<const ChosenMethod>> MethodForOutcomes(const Program& program,
                                                                      const Arguments& arguments,
                                                                      bool is_gradient) {
  ABSL_RETURN_IF_ERROR(CheckMeasured(program, arguments));
  const std::vector<uint32_t>& listed = arguments.measured_qubits;
  const size_t count = listed.empty() ? program.qubits : listed.size();
  if (program.qubits <= kMaxQubits &&
      (program.source == nullptr || count > kMostMeasuredBesideStates))
    return nullptr;
  if (count > kMostMeasuredWithoutStates) {
    return Error(Cause::kBadEncoding,
                 std::format("states take up to {} qubits, so of this circuit's {}, up to {} can "
                             "be measured together, and not {}",
                             kMaxQubits, program.qubits, kMostMeasuredWithoutStates, count));
  }
  std::vector<Observable> projectors;
  for (size_t outcome = 0; outcome < size_t{1} << count; ++outcome) {
    PauliString own = {.qubits = listed};
    for (size_t k = 0; k < count; ++k)
      own.paulis += (outcome >> (Qubit0IsHigh(program) ? count - 1 - k : k) & 1U) != 0 ? '1' : '0';
    projectors.push_back({std::move(own)});
  }
  return ChooseMethod(program, projectors, std::vector(projectors.size(), Bounds{0, 1}),
                      is_gradient, arguments.method);
}

}  // namespace ketstream::kernels
