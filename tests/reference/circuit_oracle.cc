#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/reference/oracle.h"

namespace ketstream::testing {
namespace {

using kernels::circuit::Circuit;
using kernels::circuit::Function;
using kernels::circuit::Gate;
using State = std::vector<Exact>;

// Angles are defined in float64.
std::vector<double> NodeValues(const kernels::Request& request,
                               std::span<const std::complex<double>> row) {
  std::vector<double> values;
  for (const kernels::circuit::Node& node : request.circuit->nodes) {
    if (node.operands.empty()) {
      const bool is_input = node.function == Function::kInput;
      const bool is_weight = node.function == Function::kWeight;
      values.push_back(is_input ? row[node.index].real() : node.value);
      if (is_weight) values.back() = request.weights[node.index];
      continue;
    }
    const double a = values[node.operands.front()];
    const double b = values[node.operands.back()];
    const std::array all = {a + b,        a - b,          a * b,
                            a / b,        std::pow(a, b), -a,
                            std::sin(a),  std::cos(a),    std::tan(a),
                            std::asin(a), std::acos(a),   std::atan(a),
                            std::exp(a),  std::log(a),    std::sqrt(a),
                            std::tanh(a), std::abs(a),    a == 0 ? 0 : a / std::abs(a)};
    values.push_back(all.at(static_cast<int>(node.function) - static_cast<int>(Function::kAdd)));
  }
  return values;
}

class Simulator {
 public:
  explicit Simulator(const Circuit& circuit) : circuit_(circuit) {}

  void Apply(const Gate& gate, long double angle, State& state) const {
    const State acted = Uncontrolled(gate, angle, state);
    const size_t closed = Mask(gate.controls);
    const size_t open = Mask(gate.open_controls);
    for (size_t i = 0; i < state.size(); ++i) {
      if ((i & closed) == closed && (i & open) == 0) state[i] = acted[i];
    }
  }

 private:
  size_t Mask(std::span<const uint32_t> qubits) const {
    size_t mask = 0;
    for (const uint32_t each : qubits) {
      mask |= size_t{1} << (circuit_.qubit0_is_high ? circuit_.qubits - 1 - each : each);
    }
    return mask;
  }

  State Times(const State& matrix, const Gate::Qubits& qubits, const State& state) const {
    // The bits of an amplitude's index that each of the matrix's indices stands for.
    std::vector<size_t> bits = {0};
    for (const uint32_t& qubit : qubits) {
      std::vector<size_t> longer;
      for (const size_t each : bits) longer.insert(longer.end(), {each, each | Mask({&qubit, 1})});
      bits = longer;
    }
    State out(state.size());
    for (size_t rest = 0; rest < state.size(); ++rest) {
      if ((rest & bits.back()) != 0) continue;
      for (size_t i = 0; i < bits.size(); ++i) {
        for (size_t j = 0; j < bits.size(); ++j) {
          out[rest | bits[i]] += matrix[i * bits.size() + j] * state[rest | bits[j]];
        }
      }
    }
    return out;
  }

  static State Pauli(char name) {
    if (name == 'X') return {0, 1, 1, 0};
    if (name == 'Y') return {0, {0, -1}, {0, 1}, 0};
    return {1, 0, 0, name == 'Z' ? -1.0L : 1.0L};
  }

  State Uncontrolled(const Gate& gate, long double angle, const State& state) const {
    constexpr long double kRoot = 1 / std::numbers::sqrt2_v<long double>;
    switch (gate.kind) {
      case Gate::Kind::kPhase:
        return Times({std::polar(1.0L, angle)}, {}, state);
      case Gate::Kind::kMatrix:
        return Times({gate.matrix.begin(), gate.matrix.end()}, gate.qubits, state);
      case Gate::Kind::kH:
        return Times({kRoot, kRoot, kRoot, -kRoot}, gate.qubits, state);
      case Gate::Kind::kX:
        return Times(Pauli('X'), gate.qubits, state);
      case Gate::Kind::kY:
        return Times(Pauli('Y'), gate.qubits, state);
      case Gate::Kind::kZ:
        return Times(Pauli('Z'), gate.qubits, state);
      case Gate::Kind::kSwap:
        return Times({1, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1}, gate.qubits, state);
      case Gate::Kind::kRotation:
        break;
    }
    State out = state;
    for (size_t i = 0; i < gate.qubits.size(); ++i)
      out = Times(Pauli(gate.paulis[i]), {gate.qubits[i]}, out);
    const long double cosine = std::cos(angle / 2);
    const Exact sine = {0, std::sin(angle / 2)};
    for (size_t i = 0; i < out.size(); ++i) out[i] = cosine * state[i] - sine * out[i];
    return out;
  }

  const Circuit& circuit_;
};

}  // namespace

std::vector<Exact> CircuitState(const kernels::Request& request,
                                std::span<const std::complex<double>> row) {
  const Circuit& circuit = *request.circuit;
  State state(size_t{1} << circuit.qubits);
  state[0] = 1;
  if (circuit.amplitude_pad) {
    state = OracleState({.encoding = "amplitude",
                         .qubits = circuit.qubits,
                         .options = {.pad_with = circuit.amplitude_pad}},
                        row);
  }
  const std::vector<double> values = NodeValues(request, row);
  for (const Gate& gate : circuit.gates) {
    Simulator(circuit).Apply(gate, gate.angle ? values[*gate.angle] : 0, state);
  }
  return state;
}

}  // namespace ketstream::testing
