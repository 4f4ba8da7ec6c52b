// A checked batch, in the terms that the kernel families understand.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "kernels/complex.h"
#include "kernels/scalar_type.h"

namespace ketstream::kernels {

inline constexpr int kMaxQubits = 30;
// For Gram matrices and expectations that need no states. The second lets amplitudes be counted in
// 64 bits.
inline constexpr int kMaxFactorQubits = 4096;
inline constexpr int kMaxAmplitudeQubits = 62;
inline constexpr int kMaxPairs = kMaxQubits * (kMaxQubits - 1) / 2;
// With this many rows, a batch's input and output sizes still add up within 64 bits.
inline constexpr int64_t kMaxRows = int64_t{1} << 28;

// Input is `rows` by `columns` and output is `rows` by 2^`qubits`, both dense and row-major.
struct Shape {
  int64_t rows = 0;
  int64_t columns = 0;
  int qubits = 0;
  ScalarType input = ScalarType::kFloat64;
  ScalarType output = ScalarType::kComplex128;

  constexpr int64_t amplitudes() const { return int64_t{1} << qubits; }
  // How many bits a basis index may have.
  constexpr int index_bits() const { return qubits < 63 ? qubits : 63; }
  constexpr uint64_t row_bytes() const { return SizeOf(input) * columns; }
  constexpr uint64_t state_bytes() const { return SizeOf(output) * amplitudes(); }
  constexpr uint64_t input_bytes() const { return rows * row_bytes(); }
  constexpr uint64_t output_bytes() const { return rows * state_bytes(); }
};

// Normalise family: pad the row, then divide it by its norm.
struct Normalise {
  Complex<double> pad = {0, 0};
  // If set, the norm must be 1 already, and nothing is divided. Only a circuit's start has this.
  bool unit_rows = false;
};

// Product family: column k gives qubit k a two-vector, and the state is their tensor product.
struct Product {
  // With a = `scale` times the value:
  enum class Factor : uint8_t {
    kRotateX,  // (cos a, -i sin a)
    kRotateY,  // (cos a, sin a)
    kRotateZ,  // (exp(-ia), 0)
    kPhase,    // (diag(1, exp(ia)) H)^reps |0>, then H if `final_hadamard`
  };
  Factor factor = Factor::kRotateY;
  double scale = 1;
  int reps = 1;
  bool final_hadamard = false;
  bool qubit0_is_high = false;
};

// The product family's special case in which every factor is |0> or |1>.
struct Basis {
  // A row is one bit for each qubit, the most significant first, rather than one index.
  bool from_bits = false;
};

// Layered family: (D H)^reps |0>, then H if `final_hadamard`. D has the phase
// sum_k s_k b_k + sum_{j<k} w_jk pair(b_j, b_k), where s_k = `scale` x_k.
struct Layered {
  enum class Coupling : uint8_t {
    kColumns,  // pair = and; w_jk has a column of its own
    kProduct,  // pair = xor; w_jk = `scale` (`shift` - x_j) (`shift` - x_k) times its count
  };
  Coupling coupling = Coupling::kColumns;
  double scale = 1;
  double shift = 0;
  int reps = 1;
  bool final_hadamard = false;  // Only with one repetition.
  bool qubit0_is_high = false;
  // Subtracts half of every s and w from the phase, as rotations about Z do.
  bool centred = false;
  // How often each pair is named, by PairIndex.
  std::array<uint16_t, kMaxPairs> pair_counts = {};

  constexpr int transforms() const { return reps - 1 + (final_hadamard ? 1 : 0); }
};

// The place of j < k among all pairs in lexicographic order.
constexpr int PairIndex(int j, int k, int qubits) {
  return j * (2 * qubits - j - 1) / 2 + k - j - 1;
}

namespace circuit {
class Adjoint;
class Compiled;
}  // namespace circuit
namespace chain {
class Chain;
}
struct Program;

// A client's own circuit, or an encoding that is too wide for its family. Beyond kMaxQubits it has
// only its angles compiled, and its program has a chain.
struct Interpreted {
  std::shared_ptr<const circuit::Compiled> compiled;
  // What makes the state that the gates act on, or null for |0...0>.
  std::shared_ptr<const Program> start;
  bool qubit0_is_high = false;
};

using Family = std::variant<Normalise, Product, Basis, Layered, Interpreted>;

// How many values a row has, for n qubits.
enum class RowLength : uint8_t { kOne, kQubits, kUpToQubits, kQubitsAndPairs, kUpToAmplitudes };

// What makes a state from a row, checked and compiled. It never changes, so batches share it.
struct Program {
  // The catalogue's own spelling, so it is safe in a log line or a metric label.
  std::string_view encoding;
  int qubits = 0;
  // A circuit has its own number of inputs instead.
  RowLength row_length = RowLength::kOne;
  Family family;
  // For gradients. An encoding has it only if it was compiled for those, and for one length of row.
  std::shared_ptr<const circuit::Adjoint> adjoint;
  // Null if it is none. An encoding has it only if it was compiled for a purpose that can use it.
  std::shared_ptr<const chain::Chain> chain;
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
  // A circuit's, if it has any.
  std::shared_ptr<const std::vector<double>> weights;

  const Family& family() const { return program->family; }
  std::span<const double> weight_values() const {
    return weights != nullptr ? *weights : std::span<const double>();
  }
  // For a circuit that starts from an encoding of its rows, that encoding's plan.
  std::optional<Plan> Start() const {
    const auto* circuit = std::get_if<Interpreted>(&family());
    if (circuit == nullptr || circuit->start == nullptr) return std::nullopt;
    return Plan{circuit->start, shape};
  }
  // For working out a circuit's angles, which need none of its qubits.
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
