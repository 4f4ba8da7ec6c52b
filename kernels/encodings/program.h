// A Program is an encoding or a circuit, checked and compiled. A Plan is a program together with
// the shape of a batch and its weights.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/math/families.h"

namespace ketstream::kernels {

namespace circuit {
class Adjoint;
struct Circuit;
class Compiled;
class SmallCircuit;
}  // namespace circuit
namespace chain {
class Chain;
}
struct Program;

// The family of everything that the circuit interpreter runs: a client's own circuit, or an
// encoding that is too wide for its own family. Beyond kMaxQubits only its angles are compiled.
struct Interpreted {
  std::shared_ptr<const circuit::Compiled> compiled;
  // What makes the state that the gates act on, or null for |0...0>.
  std::shared_ptr<const Program> start;
  bool qubit0_is_high = false;
  StartColumns start_columns = {};
  // The padding up to `start_columns.padded`. `start` then pads with 0.
  Complex<double> gathered_pad = {0, 0};
};

using Family = std::variant<Normalise, Product, Basis, Layered, Interpreted>;

// How many values a row has, for n qubits.
enum class RowLength : uint8_t { kOne, kQubits, kUpToQubits, kQubitsAndPairs, kUpToAmplitudes };

// What makes a state from a row, checked and compiled. It never changes, so batches share it.
struct Program {
  // The encoding's name in the catalogue's own spelling, so it is safe in a log line or a metric
  // label.
  std::string_view encoding;
  int qubits = 0;
  // A circuit has its own number of inputs instead.
  RowLength row_length = RowLength::kOne;
  Family family;
  // The backward pass. A built-in encoding has it only if it was compiled for a gradient, and then
  // for one length of row.
  std::shared_ptr<const circuit::Adjoint> adjoint;
  // The gates again, for an executor of small circuits, or null. A built-in encoding has them only
  // beside its backward pass.
  std::shared_ptr<const circuit::SmallCircuit> small;
  // The state as a matrix product state, or null. A built-in encoding has it only if it was
  // compiled for a use that can read one.
  std::shared_ptr<const chain::Chain> chain;
  // For a circuit that has none, the gate that is in the way.
  std::string why_no_chain;
  // The circuit itself, from which methods without a state vector are compiled for given
  // observables. Null if those could hardly be quicker.
  std::shared_ptr<const circuit::Circuit> source;
  // The source's angles, if the family isn't Interpreted. They explain a fault.
  std::shared_ptr<const circuit::Compiled> angles;
};

// Whether the qubit that its framework calls 0 is the most significant bit of an index.
inline bool Qubit0IsHigh(const Program& program) {
  return std::visit(
      []<typename FamilyType>(const FamilyType& family) {
        if constexpr (std::is_same_v<FamilyType, Normalise>) {
          return false;
        } else if constexpr (std::is_same_v<FamilyType, Basis>) {
          return family.from_bits;
        } else {
          return family.qubit0_is_high;
        }
      },
      program.family);
}

// A program, and rows that suit it.
struct Plan {
  std::shared_ptr<const Program> program;
  Shape shape;
  // The circuit's weights, or null if it has none.
  std::shared_ptr<const std::vector<double>> weights;
  // If this has data, the weights are there in a GPU's memory, unchecked, and `weights` are zeros.
  RealInput weights_on_gpu = {};

  const Family& family() const { return program->family; }
  std::span<const double> weight_values() const {
    return weights != nullptr ? *weights : std::span<const double>();
  }
  StartColumns start_columns() const {
    const auto* circuit = std::get_if<Interpreted>(&family());
    return circuit != nullptr ? circuit->start_columns : StartColumns();
  }
  // For a circuit that starts from an encoding of its rows, that encoding's plan. Amplitudes that
  // have to be gathered from the rows are in double precision.
  std::optional<Plan> Start() const {
    const auto* circuit = std::get_if<Interpreted>(&family());
    if (circuit == nullptr || circuit->start == nullptr) return std::nullopt;
    Plan start = {circuit->start, shape};
    if (const StartColumns& own = circuit->start_columns; !own.is_whole_row()) {
      start.shape.columns = own.Gathered(shape.columns) / (own.gathers_pairs() ? 2 : 1);
      start.shape.input = own.gathers_pairs() ? ScalarType::kComplex128 : ScalarType::kFloat64;
    }
    return start;
  }
  // The plan for evaluating only a circuit's angles, which needs none of its qubits.
  Plan ForAngles() const {
    Plan narrow = *this;
    narrow.shape.qubits = 1;
    return narrow;
  }
  Plan WithRows(int64_t rows) const {
    Plan part = *this;
    part.shape.rows = rows;
    return part;
  }
};

}  // namespace ketstream::kernels
