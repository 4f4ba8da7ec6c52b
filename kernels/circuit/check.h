// Refuses a circuit that means nothing, or that is past a limit.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "kernels/circuit/circuit.h"

namespace ketstream::kernels::circuit {

// Checks only the numbers of gates and nodes, which a parser can do before it allocates them.
absl::Status CheckCounts(uint64_t gates, uint64_t nodes);

// The rest of the compiler relies on all that this checks.
absl::Status Check(const Circuit& circuit);

absl::Status TooWideForStates(int64_t qubits);

// Such as `gate 17 ("ry")`.
std::string GateName(uint64_t number, std::string_view label);

// Such as "arccos(1.2)" or "1 / 0".
std::string FormulaText(Function function, double a, double b);

}  // namespace ketstream::kernels::circuit
