// A circuit as a client describes it, not yet checked. docs/circuits.md says what it means.
#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/circuit/functions.h"
#include "kernels/circuit/gates.h"
#include "kernels/math/families.h"

namespace ketstream::kernels::circuit {

// One node of an angle's expression.
struct Node {
  Function function = Function::kConstant;
  // A constant's value.
  double value = 0;
  // Which input or weight.
  uint32_t index = 0;
  // The numbers of earlier nodes.
  absl::InlinedVector<uint32_t, 2> operands;
};

struct Gate {
  using Kind = GateKind;
  using Qubits = absl::InlinedVector<uint32_t, 2>;

  Kind kind = Kind::kH;
  Qubits qubits;
  // A rotation is exp(-i angle P / 2), and P has one of I, X, Y and Z for each of its qubits.
  std::string paulis;
  // The number of the node that gives the angle.
  std::optional<uint32_t> angle;
  // A matrix gate's entries, row-major. The first qubit is the most significant bit of its indices.
  std::vector<std::complex<double>> matrix;
  // The gate acts where every control is 1 and every open control is 0.
  Qubits controls;
  Qubits open_controls;
  // What error messages call the gate.
  std::string label;
};

struct Circuit {
  int64_t qubits = 0;
  bool qubit0_is_high = false;
  // How many values a row has, and how many weights a batch has.
  uint64_t inputs = 0;
  uint64_t weights = 0;
  // If set, the start is the row's amplitude encoding with this padding, and not |0...0>.
  std::optional<std::complex<double>> amplitude_pad;
  // Whether that start takes rows of norm 1 as they are, and refuses others.
  bool unit_rows = false;
  std::vector<Node> nodes;
  std::vector<Gate> gates;
  // The size of the message that the circuit was read from, if any, which bounds the gates' lists
  // and labels.
  uint64_t text_bytes = 0;
  StartColumns start_columns = {};
};

// kBackward is the circuit's inverse, applied to a state that is there already.
enum class Direction : uint8_t { kForward, kBackward };

inline constexpr uint64_t kMaxGates = 200'000;
inline constexpr uint64_t kMaxNodes = 1'000'000;
inline constexpr uint64_t kMaxNesting = 4096;
// The most inputs that angles can read. An amplitude start may have more.
inline constexpr uint64_t kMaxInputs = uint64_t{1} << 20U;
// So many weights fit in a batch's header.
inline constexpr uint64_t kMaxWeights = 100'000;
// What the gates may come to, once they are lowered and fused.
inline constexpr uint64_t kMaxPrimitives = 1'000'000;

}  // namespace ketstream::kernels::circuit
