// Circuits for tests and benchmarks.
#pragma once

#include <string_view>

#include "tests/support/batches.h"

namespace ketstream::testing {

using kernels::circuit::Function;
using kernels::circuit::Gate;

struct CircuitBuilder {
  explicit CircuitBuilder(int qubits, uint64_t inputs = 1)
      : circuit{.qubits = qubits, .inputs = inputs} {}

  // Each of these returns its node's number.
  uint32_t Add(kernels::circuit::Node node);
  uint32_t Constant(double value) { return Add({.value = value}); }
  uint32_t Input(uint32_t index) { return Add({.function = Function::kInput, .index = index}); }
  uint32_t NewWeight();
  uint32_t Of(Function function, std::initializer_list<uint32_t> operands) {
    return Add({.function = function, .operands = operands});
  }

  Gate& Add(Gate::Kind kind, Gate::Qubits qubits, Gate::Qubits controls = {});
  Gate& Rotate(std::string paulis, Gate::Qubits qubits, uint32_t angle);
  void Phase(uint32_t angle, Gate::Qubits controls) {
    Add(Gate::Kind::kPhase, {}, std::move(controls)).angle = angle;
  }
  void Cx(uint32_t control, uint32_t target) { Add(Gate::Kind::kX, {target}, {control}); }

  kernels::circuit::Circuit circuit;
};

// Each layer has RY(w x_q) and RZ(b) on every qubit, and then CX on the pairs of a "line", a "ring"
// or "all".
kernels::circuit::Circuit LayersCircuit(int qubits, int layers, std::string_view pairs = "line");

// The gates of Qiskit's zz_feature_map.
kernels::circuit::Circuit ZzCircuit(int qubits, int reps = 2);

// It has every kind of gate and function, and no row of finite values leaves a domain.
kernels::circuit::Circuit RandomCircuit(int qubits, int gates, Random& random);

// Random rows and weights, of up to 3. The request gives the rows' number and the types.
Batch BatchFor(kernels::circuit::Circuit circuit, kernels::Request request, Random& random);

}  // namespace ketstream::testing
