#include "tests/reference/oracle.h"

#include <cmath>
#include <numbers>
#include <string>

namespace ketstream::testing {
namespace {

using Real = long double;
using kernels::Pairs;
using kernels::Request;

constexpr Exact kI = {0, 1};

class Circuit {
 public:
  Circuit(int qubits, bool qubit0_is_high)
      : qubits_(qubits), qubit0_is_high_(qubit0_is_high), state_(size_t{1} << qubits) {
    state_[0] = 1;
  }

  // The matrix ((a, b), (c, d)) on `target`, where `control` is 1 if there is one.
  void Gate(int64_t target, Exact a, Exact b, Exact c, Exact d, int64_t control = -1) {
    const size_t bit = Mask(target);
    for (size_t i = 0; i < state_.size(); ++i) {
      if ((i & bit) != 0 || (control >= 0 && (i & Mask(control)) == 0)) continue;
      const Exact zero = state_[i];
      const Exact one = state_[i | bit];
      state_[i] = a * zero + b * one;
      state_[i | bit] = c * zero + d * one;
    }
  }

  void X(int64_t q, int64_t control = -1) { Gate(q, 0, 1, 1, 0, control); }
  void P(int64_t q, Real angle, int64_t control = -1) {
    Gate(q, 1, 0, 0, std::exp(kI * angle), control);
  }
  void Rx(int64_t q, Real angle) {
    const Exact off = -kI * std::sin(angle / 2);
    Gate(q, std::cos(angle / 2), off, off, std::cos(angle / 2));
  }
  void Ry(int64_t q, Real angle) {
    Gate(q, std::cos(angle / 2), -std::sin(angle / 2), std::sin(angle / 2), std::cos(angle / 2));
  }
  void Rz(int64_t q, Real angle) {
    Gate(q, std::exp(-kI * (angle / 2)), 0, 0, std::exp(kI * (angle / 2)));
  }
  void Hadamards() {
    const Real h = 1 / std::numbers::sqrt2_v<Real>;
    for (int q = 0; q < qubits_; ++q) Gate(q, h, h, h, -h);
  }

  std::vector<Exact> Take() { return std::move(state_); }

 private:
  size_t Mask(int64_t q) const { return size_t{1} << (qubit0_is_high_ ? qubits_ - 1 - q : q); }

  int qubits_;
  bool qubit0_is_high_;
  std::vector<Exact> state_;
};

Pairs PairsOf(const Request& request) {
  const kernels::Entanglement entanglement = request.options.entanglement.value_or("full");
  if (const auto* pairs = std::get_if<Pairs>(&entanglement)) return *pairs;
  const auto& name = std::get<std::string>(entanglement);
  Pairs pairs;
  for (int j = 0; j < request.qubits; ++j) {
    for (int k = j + 1; k < request.qubits; ++k) {
      const bool closes_ring = (name == "circular" || name == "sca") && k - j == request.qubits - 1;
      if (name == "full" || k == j + 1 || closes_ring) pairs.emplace_back(j, k);
    }
  }
  return pairs;
}

std::vector<Exact> Amplitude(const Request& request, std::span<const std::complex<double>> row) {
  std::vector<Exact> state(row.begin(), row.end());
  state.resize(size_t{1} << request.qubits, request.options.pad_with.value_or(0));
  Real squares = 0;
  for (const Exact& value : state) squares += std::norm(value);
  for (Exact& value : state) value /= std::sqrt(squares);
  return state;
}

void Qdp(const Request& request, const std::vector<Real>& x, Circuit& circuit) {
  const std::string& name = request.encoding;
  if (name == "basis" || name == "angle") {
    for (int q = 0; q < request.qubits; ++q) {
      if (name == "angle") circuit.Ry(q, 2 * x[q]);
      if (name == "basis" && (std::llround(x[0]) >> q & 1) != 0) circuit.X(q);
    }
    return;
  }
  circuit.Hadamards();
  size_t column = 0;
  for (int q = 0; q < request.qubits; ++q) circuit.P(q, x[column++]);
  if (name == "iqp") {
    for (const auto& [j, k] : PairsOf(request)) circuit.P(k, x[column++], j);
  }
  if (name != "phase") circuit.Hadamards();
}

void PennyLane(const Request& request, const std::vector<Real>& x, Circuit& circuit) {
  if (request.encoding == "pennylane-iqp") {
    for (int rep = 0; rep < request.options.reps.value_or(1); ++rep) {
      circuit.Hadamards();
      for (int q = 0; q < request.qubits; ++q) circuit.Rz(q, x[q]);
      for (const auto& [j, k] : PairsOf(request)) {
        circuit.X(k, j);
        circuit.Rz(k, x[j] * x[k]);
        circuit.X(k, j);
      }
    }
    return;
  }
  const std::string axis = request.options.rotation.value_or("X");
  for (int q = 0; q < std::ssize(x); ++q) {
    if (request.encoding == "pennylane-basis") {
      if (x[q] == 1) circuit.X(q);
      continue;
    }
    if (axis == "X") circuit.Rx(q, x[q]);
    if (axis == "Y") circuit.Ry(q, x[q]);
    if (axis == "Z") circuit.Rz(q, x[q]);
  }
}

void Qiskit(const Request& request, const std::vector<Real>& x, Circuit& circuit) {
  const Real alpha = request.options.alpha.value_or(2);
  const Real pi = std::numbers::pi_v<Real>;
  for (int rep = 0; rep < request.options.reps.value_or(2); ++rep) {
    circuit.Hadamards();
    for (int q = 0; q < request.qubits; ++q) circuit.P(q, alpha * x[q]);
    if (request.encoding == "qiskit-z") continue;
    for (const auto& [j, k] : PairsOf(request)) {
      circuit.X(k, j);
      circuit.P(k, alpha * (pi - x[j]) * (pi - x[k]));
      circuit.X(k, j);
    }
  }
}

}  // namespace

std::vector<Exact> OracleState(const Request& request, std::span<const std::complex<double>> row) {
  if (request.circuit != nullptr) return CircuitState(request, row);
  if (request.encoding == "amplitude") return Amplitude(request, row);
  std::vector<Real> x;
  for (const std::complex<double>& value : row) x.push_back(value.real());
  const bool pennylane = request.encoding.starts_with("pennylane-");
  Circuit circuit(static_cast<int>(request.qubits), pennylane);
  if (pennylane) {
    PennyLane(request, x, circuit);
  } else if (request.encoding.starts_with("qiskit-")) {
    Qiskit(request, x, circuit);
  } else {
    Qdp(request, x, circuit);
  }
  return circuit.Take();
}

}  // namespace ketstream::testing
