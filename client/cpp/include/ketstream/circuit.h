// Feature maps of your own. docs/circuits.md says what they mean.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace ketstream {
namespace client {
struct Definition;
class NodeTable;
}  // namespace client

// A constant, or an expression in a row's values and the weights. Copies are cheap.
class Angle {
 public:
  Angle(double constant);  // NOLINT(google-explicit-constructor)
  static Angle Input(uint32_t index);
  static Angle Weight(uint32_t index);
  // `function` is one of the protocol's, such as "arccos" or "power".
  static Angle Of(std::string function, std::vector<Angle> operands);

  friend Angle operator+(const Angle& a, const Angle& b) { return Of("add", {a, b}); }
  friend Angle operator-(const Angle& a, const Angle& b) { return Of("subtract", {a, b}); }
  friend Angle operator*(const Angle& a, const Angle& b) { return Of("multiply", {a, b}); }
  friend Angle operator/(const Angle& a, const Angle& b) { return Of("divide", {a, b}); }
  friend Angle operator-(const Angle& a) { return Of("negate", {a}); }

 private:
  friend class client::NodeTable;
  struct Node;
  explicit Angle(Node node);

  std::shared_ptr<const Node> node_;
};

// As the protocol's.
struct Gate {
  using Qubits = std::vector<uint32_t>;

  // exp(-i angle P / 2), where P has one of I, X, Y and Z for each qubit.
  static Gate Rotation(std::string paulis, Qubits qubits, const Angle& angle) {
    return {"rotation", std::move(qubits), std::move(paulis), angle};
  }
  // exp(i angle). With one control it is the usual phase gate.
  static Gate Phase(const Angle& angle) { return {"phase", {}, {}, angle}; }
  // Row by row, on one or two qubits.
  static Gate Matrix(Qubits qubits, std::vector<std::complex<double>> matrix) {
    return {"matrix", std::move(qubits), {}, {}, std::move(matrix)};
  }
  static Gate H(uint32_t qubit) { return {"h", {qubit}}; }
  static Gate X(uint32_t qubit) { return {"x", {qubit}}; }
  static Gate Y(uint32_t qubit) { return {"y", {qubit}}; }
  static Gate Z(uint32_t qubit) { return {"z", {qubit}}; }
  static Gate Swap(uint32_t first, uint32_t second) { return {"swap", {first, second}}; }

  // The same gate, only where `qubit` has that value.
  Gate Controlled(uint32_t qubit, bool value = true) const {
    Gate gate = *this;
    (value ? gate.controls : gate.open_controls).push_back(qubit);
    return gate;
  }

  std::string kind;
  Qubits qubits;
  std::string paulis = {};
  std::optional<Angle> angle = {};
  std::vector<std::complex<double>> matrix = {};
  Qubits controls = {};
  Qubits open_controls = {};
  std::string label = {};
};

struct CircuitOptions {
  int qubits = 0;
  // How many values a row has, and how many weights there are.
  uint32_t inputs = 1;
  uint32_t weights = 0;
  // Whether qubit 0 is the most significant bit of an amplitude's index.
  bool qubit0_is_high = false;
  // If set, the gates act on the row's amplitude encoding with this padding.
  std::optional<std::complex<double>> amplitude_start = {};
};

// It goes in an Encoding, and the server then checks it. It never changes, and copies are cheap.
class Circuit {
 public:
  Circuit(const CircuitOptions& options, const std::vector<Gate>& gates);

  // The JSON that the Python package has too.
  static absl::StatusOr<Circuit> Load(const std::string& path);
  static absl::StatusOr<Circuit> FromJson(std::string_view json);
  absl::StatusOr<std::string> ToJson() const;

  // The same gates for rows that each have their own weights, in front of their real values.
  absl::StatusOr<Circuit> WithWeightsInRows() const;

  int qubits() const;
  uint32_t inputs() const;

 private:
  friend struct client::Definition;
  explicit Circuit(std::shared_ptr<const client::Definition> definition)
      : definition_(std::move(definition)) {}

  std::shared_ptr<const client::Definition> definition_;
};

}  // namespace ketstream
