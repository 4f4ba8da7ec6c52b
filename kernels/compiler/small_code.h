// The compiled form of a small circuit: tables that the CPU and a GPU both run.
//
// The tables of code.h cut a state into tiles of 12 qubits, which a circuit of 4 can't fill, and
// they keep a row's numbers in memory between kernels. A small circuit's whole state fits in the
// CPU's cache or a GPU's shared memory, with all of those numbers beside it. So one kernel takes a
// row from its inputs to its expectations, or there and back to its gradients:
//
//   inputs, weights --Instruction--> values --SmallRecipe--> coefficients --SmallSweep--> state
//                                       ^                                                   |
//   gradients  <------- uses ---------- + <-- factors' gradients <-- probes <-- in reverse -+
//
// A *sweep* reads and writes the state once. It applies one matrix, two matrices on different
// qubits, or a run of phase gadgets. X and CX take no sweep: they only change the *address* at
// which each amplitude is found, which stays affine over GF(2) in the amplitude's index. With two
// qubits, for example:
//
//   index                      00  01  10  11
//   address before a CX         0   1   3   2       Qubit 1 is the control.
//   address after it            0   1   2   3       No amplitude has moved.
//
// The first addresses are chosen so that the last ones are those of FinalAddress.
//
// Factors and gates say whether they depend on the row. Those that depend only on the weights are
// evaluated once for many rows.
#pragma once

#include "kernels/compiler/adjoint_code.h"

namespace ketstream::kernels::circuit {

// An address has this many bits at most.
inline constexpr int kMostSmallQubits = 12;

// Where an amplitude is after the last gate. Every qubit reaches the lowest three bits, so threads
// can avoid bank conflicts whichever qubits a sweep takes. The function is linear, and its own
// inverse.
constexpr uint32_t FinalAddress(uint32_t index) {
  return index ^ ((index >> 3U ^ index >> 6U ^ index >> 9U) & 7U);
}
// The mask for which FinalAddress(index) & mask has the parity of index & qubits.
constexpr uint32_t FinalMask(uint32_t qubits) { return qubits ^ (qubits & 7U) * 0b1'001'001'000U; }

// An affine function over GF(2), as a table for each four bits of its argument.
struct AddressTable {
  constexpr uint32_t operator()(uint32_t k) const {
    return by_digit[0][k % 16] ^ by_digit[1][k / 16 % 16] ^ by_digit[2][k / 256];
  }

  std::array<std::array<uint16_t, 16>, kMostSmallQubits / 4> by_digit;
};

// A matrix or a phase gadget, as a sweep sees it.
struct alignas(8) SmallGate {
  static constexpr uint16_t kNoProbes = 0xFFFF;

  // The first of its complex coefficients. A gadget exp(ia Z...Z) has exp(ia). A matrix has its
  // first column, and then its determinant unless that is always 1.
  uint16_t coefficient;
  // The first of its probes, of which a gadget has one and a matrix kProbesOfQubit.
  uint16_t probe;
  // For a matrix, the exclusive-or of two addresses that differ only in its target. For a gadget,
  // the bits of an address whose odd parity negates its angle.
  uint16_t address_bits;
  // Whether `coefficient` counts among each row's own, or among those that all rows share.
  bool depends_on_row;
  bool has_determinant;
};

// How to evaluate a gate's coefficients: from a range of factors, the earliest first.
struct alignas(16) SmallRecipe {
  SmallGate gate;
  uint16_t begin;
  uint16_t end;
  bool is_gadget;
};

struct alignas(16) SmallSweep {
  enum class Kind : uint8_t { kOneMatrix, kTwoMatrices, kGadgets };
  // The gadgets of a sweep have probes for a multiple of this many, or have none.
  static constexpr uint32_t kGadgetsAtOnce = 4;

  Kind kind;
  bool has_probes;
  // How many pairs of amplitudes one matrix acts on, or how many fours two matrices do. A control
  // halves that number.
  uint16_t groups;
  // For kGadgets, their range in SmallCode::gates.
  uint16_t begin;
  uint16_t end;
  alignas(16) std::array<SmallGate, 2> matrices;
  // For each group, the address of the amplitude in which every target is 0.
  AddressTable addresses;
};

struct SmallConstant {
  Matrix matrix;
  Complex<double> determinant;
  // The same gate F as a rotation of the Bloch sphere: F P F^-1 is the sum over Q of
  // rotation[P][Q] Q, where P and Q are X, Y and Z.
  std::array<std::array<double, 3>, 3> rotation;
};

// How many of each thing a small circuit has.
struct SmallCounts {
  uint32_t weights = 0;
  uint32_t values = 0;
  uint32_t levels = 0;
  uint32_t factors = 0;
  // The recipes that depend on the row come first.
  uint32_t row_recipes = 0;
  uint32_t recipes = 0;
  uint32_t row_coefficients = 0;
  uint32_t shared_coefficients = 0;
  uint32_t probes = 0;
  // Gate q makes qubit q's factor of the starting product state, for q below this. It is zero if
  // the gates act on a state that is there already.
  uint32_t start_gates = 0;
  // The first sweeps are those of the start's gates. They are run only backward, for their probes.
  uint32_t start_sweeps = 0;
  uint32_t first_probed_sweep = 0;
  uint32_t sweeps = 0;
};

// The tables, in an engine's memory.
struct SmallCode {
  SmallCounts counts;
  // `code` and `adjoint` have only the expressions, the factors with their summands, and the uses.
  Code code;
  AdjointCode adjoint;
  const uint8_t* value_depends_on_row;
  // The matrices of factors with Axis::kMatrix.
  const SmallConstant* constants;
  const SmallRecipe* recipes;
  // The start's gates, and then the gadgets.
  const SmallGate* gates;
  const SmallSweep* sweeps;
  // Each amplitude's address before the first gate.
  const AddressTable* first_addresses;
};

}  // namespace ketstream::kernels::circuit
