// Some of a client's gates as a circuit of their own, whose rows are those gates' angles. The
// methods that use state vectors run such circuits through the ordinary operations.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/compiler/expressions.h"
#include "kernels/operations/methods/jobs.h"
#include "kernels/operations/methods/light_cones.h"
#include "kernels/operations/methods/method.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {

struct Subcircuit {
  circuit::Circuit circuit;
  // Each is one of the circuit's inputs.
  std::vector<NodeAngle> angles;
  // The cone's terms, summed for each of the client's observables in `numbers`.
  std::vector<Observable> observables;
  std::vector<uint32_t> numbers;
  // Equal for subcircuits that differ only in `angles` and `numbers`.
  std::string key;
};

// `wire_of` gives each of the cone's qubits its number in the subcircuit.
Subcircuit SubcircuitOf(const Cone& cone, absl::FunctionRef<uint32_t(uint32_t)> wire_of,
                        const circuit::Circuit& whole, const circuit::Expressions& expressions);

// The operation on one row of the subcircuit, by its state vector.
absl::StatusOr<Task> TaskFor(Subcircuit subcircuit, const Operation& operation);

// Plans a task from TaskFor for several rows.
std::unique_ptr<Procedure> ProcedureFor(Task task, const Operation& operation,
                                        const Backend& backend, int64_t rows, uint64_t group_bytes);

// Numbers the outputs' pieces by their observables, and returns Method::first_pieces.
std::vector<uint32_t> NumberPieces(std::span<ConeOutput> outputs, size_t observables);

}  // namespace ketstream::kernels
