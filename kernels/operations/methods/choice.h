// Chooses how a circuit's expectations or their gradients are computed: by a Method, or else by the
// whole state vector. The choice depends on the circuit, the observables and the kind of engine,
// and never on the rows.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/compiler/packed.h"
#include "kernels/operations/methods/method.h"

namespace ketstream::kernels {

// A Method, and the tables of all that comes before and after it.
struct MethodWithTables {
  // The tables, in a backend's memory.
  struct Tables {
    // It has only the instructions and their constants, and no weights yet.
    circuit::Code code;
    // It has only the uses and the offsets.
    circuit::AdjointCode adjoint;
    const circuit::Summand* angles;
    const uint32_t* first_pieces;
    const Bounds* bounds;
  };

  // `address` is that of `tables`, or of a copy.
  Tables At(const std::byte* address) const;
  // The memory that this holds.
  uint64_t bytes() const;

  std::shared_ptr<const Method> method;
  circuit::Packed tables;
  // Where each level of the angles' instructions ends.
  std::vector<uint32_t> levels;
  circuit::GradientOffsets gradients;
};

// The cheapest Method for some observables, on each kind of engine.
struct ChosenMethod {
  // Null if the backend is quicker with the state vector.
  const MethodWithTables* On(const Backend& backend, ScalarType states) const;
  // The memory that this holds.
  uint64_t bytes() const;

  // They may be the same, and one of them may be null.
  std::shared_ptr<const MethodWithTables> for_cpu;
  std::shared_ptr<const MethodWithTables> for_gpu;
  // It is infinite if the state vector can't be used.
  MethodCost state_cost;
};

// Null if the state vector is cheaper on any engine. An error if the program has none, and no
// method can do it either. The observables have passed their checks, and have no matrices.
absl::StatusOr<std::shared_ptr<const ChosenMethod>> ChooseMethod(
    const Program& program, std::span<const Observable> observables, std::span<const Bounds> bounds,
    bool is_gradient, MethodChoice choice);

}  // namespace ketstream::kernels
