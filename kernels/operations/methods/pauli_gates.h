// The first stage of compiling a Pauli chain: a light cone as gates on one qubit, CX and RZZ. Its
// qubits are called wires here, and are numbered from 0.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/compiler/expressions.h"
#include "kernels/compiler/pauli_chain_code.h"
#include "kernels/operations/methods/light_cones.h"
#include "kernels/operations/methods/method.h"

namespace ketstream::kernels::pauli {

inline constexpr Rotation<double> kIdentity = {1, 0, 0, 0, 1, 0, 0, 0, 1};
// H, which is its own inverse.
inline constexpr Rotation<double> kSwapXAndZ = {0, 0, 1, 0, -1, 0, 1, 0, 0};

// The rotation by `b` and then by `a`. An entry within rounding of 0, 1 or -1 becomes that, so that
// Clifford gates are recognised.
Rotation<double> Times(const Rotation<double>& a, const Rotation<double>& b);
// Of exp(-i angle P / 2).
Rotation<double> About(circuit::Axis axis, double angle);
// Whether it takes each Pauli to another, or to another's negative.
bool IsClifford(const Rotation<double>& rotation);

struct Gate {
  enum class Kind : uint8_t {
    kConstant,  // `rotation` on the first wire.
    kRotation,  // exp(-i angle P / 2) on the first wire, about `axis`.
    kCx,        // The first wire is the control.
    kZz,        // exp(-i angle ZZ / 2).
  };
  Kind kind;
  std::array<uint32_t, 2> wires;
  circuit::Axis axis = circuit::Axis::kZ;
  // Without it, the angle of kZz is `constant`.
  std::optional<NodeAngle> angle;
  double constant = 0;
  Rotation<double> rotation = kIdentity;

  bool joins_wires() const { return kind == Kind::kCx || kind == Kind::kZz; }
  bool is_diagonal_on_one_wire() const {
    return kind == Kind::kConstant ? rotation[8] == 1 && rotation[2] == 0 && rotation[5] == 0
                                   : kind == Kind::kRotation && axis == circuit::Axis::kZ;
  }
};

struct WireTerm {
  double coefficient;
  uint32_t observable;
  uint32_t number;
  // Each wire that has X, Y, Z or a projector, with that letter.
  std::vector<std::pair<uint32_t, char>> letters;
};

struct Wires {
  uint32_t count = 0;
  std::vector<Gate> gates;
  std::vector<WireTerm> terms;
};

// An error says which gate a chain can't take.
absl::StatusOr<Wires> WiresOf(const Cone& cone, const circuit::Circuit& circuit,
                              const circuit::Expressions& expressions);

// The same expectations, with the Clifford gates at the circuit's end moved into the terms. A last
// ladder of CX then makes Z_k into Z_0 ... Z_k, and each environment is four times smaller. Empty
// if that removes no gate between two wires.
std::optional<Wires> WithoutLastCliffords(const Wires& wires);

}  // namespace ketstream::kernels::pauli
