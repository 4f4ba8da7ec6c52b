#include "kernels/operations/probabilities/marginal.h"

#include <format>

#include "common/error.h"

namespace ketstream::kernels {

absl::StatusOr<Marginal> MarginalOf(const Program& program, const Arguments& arguments) {
  if (!arguments.observables.empty() || arguments.matrix_values > 0)
    return Error(Cause::kBadFraming, "it has observables, but its role measures qubits");
  const std::vector<uint32_t>& listed = arguments.measured_qubits;
  const auto qubits = static_cast<uint32_t>(program.qubits);
  const uint32_t count = listed.empty() ? qubits : listed.size();
  const bool is_reversed = Qubit0IsHigh(program);
  Marginal marginal;
  for (uint32_t k = 0; k < count; ++k) {
    const uint32_t qubit = listed.empty() ? k : listed[k];
    if (qubit >= qubits) {
      return Error(
          Cause::kBadObservable,
          std::format("it measures qubit {}, but the qubits are 0 to {}", qubit, qubits - 1));
    }
    const uint32_t bit = is_reversed ? qubits - 1 - qubit : qubit;
    if ((marginal.measured >> bit & 1U) != 0)
      return Error(Cause::kBadObservable, std::format("it measures qubit {} twice", qubit));
    marginal.measured |= 1U << bit;
    marginal.to_outcome.Add(static_cast<int>(bit),
                            static_cast<int>((is_reversed ? count - 1 - k : k) % 32));
  }
  return marginal;
}

}  // namespace ketstream::kernels
