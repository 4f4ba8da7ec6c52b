// The compiled form of a small circuit: its lowered gates as one flat list.
//
// The tables of code.h cut a state into tiles of 12 qubits, which a circuit of 4 can't fill. A
// small circuit's whole state fits the L1 cache instead, so it needs no schedule and no exchange.
// An executor takes one row in each vector lane, and applies the gates in their order:
//
//   gates:  | start: one for each qubit | dense | flip | gadget | dense | ...
//               |                           |
//   factors:  | expY(v0) expZ(w1) | ... | h expX(v3) | ...       the earliest first
//
// Values, factors and gates say whether they depend on the row. Those that depend only on the
// weights are evaluated once for many rows. The same list serves the backward pass, in reverse.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kernels/compiler/lower.h"

namespace ketstream::kernels::circuit {

// With more, the tiles are quicker for circuits of many diagonal gates, which they apply together.
inline constexpr int kMostSmallQubits = 8;

struct SmallCircuit {
  struct Gate {
    Primitive::Kind kind;
    // The target qubit's bit, and the controls or a gadget's qubits, as a Primitive has them.
    uint32_t target;
    Controls controls;
    // The range of the gate's factors. A gadget has one, for its angle, and a flip has none.
    uint32_t begin;
    uint32_t end;
    bool depends_on_row = false;
    // Whether an angle of it reads the row or a weight, and so has a gradient.
    bool has_gradient = false;
  };

  struct Factor {
    Axis axis;
    // The angle is this constant, plus the summands from `begin` up to `end`.
    double quarter_turns = 0;
    uint32_t begin = 0;
    uint32_t end = 0;
    // For Axis::kMatrix, the index of its matrix.
    uint32_t matrix = 0;
    bool depends_on_row = false;
  };

  struct Constant {
    Matrix matrix;
    // The same gate F as a rotation of the Bloch sphere: F P F^-1 is the sum over Q of
    // rotation[P][Q] Q, where P and Q are X, Y and Z.
    std::array<std::array<double, 3>, 3> rotation;
  };

  // Empty if the circuit has too many qubits, or if its numbers for a few rows don't fit the cache.
  static std::optional<SmallCircuit> From(const Circuit& circuit, const LoweredCircuit& lowered);

  // The memory that this holds.
  uint64_t bytes() const;

  std::vector<Gate> gates;
  std::vector<Factor> factors;
  std::vector<Summand> summands;
  std::vector<Constant> constants;
  // For each of the expressions' instructions, whether its value depends on the row.
  std::vector<uint8_t> value_depends_on_row;
  // Gate q makes qubit q's factor of the starting product state, for q below this. It is zero if
  // the gates act on a state that is there already.
  uint32_t start_gates = 0;
  // An estimate of the work for each amplitude, in units of one dense gate.
  double work = 0;
};

}  // namespace ketstream::kernels::circuit
