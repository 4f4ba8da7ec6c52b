// The three primitives that the compiler reduces gates to. From here on, qubit k is bit k of an
// amplitude's index, whatever the circuit's own order was.
//
// Every diagonal gate becomes *phase gadgets*, exp(ia Z...Z), as in Cowtan et al., "Phase Gadget
// Synthesis for Shallow Circuits" (arXiv:1906.01734). They commute with each other, and a CX passes
// through one by changing its qubits, so many can be gathered and applied at once.
#pragma once

#include <bit>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/compiler/code.h"

namespace ketstream::kernels::circuit {

// A constant, in fixed-point turns, plus a sum of multiples of the row's values and the weights.
struct Angle {
  // The limit bounds the work of the GPU thread that adds them up.
  static constexpr size_t kMaxSummands = 64;

  uint64_t turns = 0;
  absl::InlinedVector<Summand, 1> summands;

  bool is_zero() const { return turns == 0 && summands.empty(); }

  // Changes nothing and returns false if the sum would have too many summands.
  bool Add(const Angle& other) {
    if (summands.size() + other.summands.size() > kMaxSummands) return false;
    turns += other.turns;
    summands.insert(summands.end(), other.summands.begin(), other.summands.end());
    return true;
  }

  Angle operator-() const {
    Angle negated = {-turns, summands};
    for (Summand& each : negated.summands) each.scale = -each.scale;
    return negated;
  }

  // Either of the two angles that give this one when doubled.
  Angle Half() const {
    Angle half = {turns / 2, summands};
    for (Summand& each : half.summands) each.scale /= 2;
    return half;
  }
};

// A matrix on one qubit: a rotation by an angle, or a constant.
struct OneQubitGate {
  Axis axis = Axis::kMatrix;
  Angle angle;
  Matrix matrix = {};

  bool is_diagonal() const { return axis == Axis::kZ || axis == Axis::kPhase; }
};

// Consecutive gates on one qubit, the earliest first.
using GateRun = std::vector<OneQubitGate>;

// A gate acts on the amplitudes whose index has `values` under `mask`.
struct Controls {
  uint32_t mask = 0;
  uint32_t values = 0;

  bool operator==(const Controls& other) const = default;
  Controls With(uint32_t bit) const { return {mask | bit, values | bit}; }
};

struct Primitive {
  enum class Kind : uint8_t {
    kDense,   // The run's product on the target, where the controls are met.
    kFlip,    // X on the target, likewise.
    kGadget,  // exp(i angle Z...Z) on the qubits of `controls.mask`, which may be none.
  };
  Kind kind = Kind::kGadget;
  // The target qubit's bit. A phase gadget has none.
  uint32_t target = 0;
  Controls controls;
  Angle angle;
  GateRun run;

  // The qubits that it looks at and doesn't change: a gate's controls, or a gadget's qubits.
  uint32_t reads() const { return controls.mask; }
  // Whether it is X or CX. Those only move amplitudes, and do so linearly in their indices.
  bool is_linear() const { return kind == Kind::kFlip && std::popcount(controls.mask) <= 1; }
};

inline Primitive Gadget(uint32_t mask, Angle angle) {
  return {.controls = {.mask = mask}, .angle = std::move(angle)};
}

// Conjugates `gadget` by `flip`, which is X or CX, so that the two can change places.
inline void MoveAcross(const Primitive& flip, Primitive& gadget) {
  if ((gadget.reads() & flip.target) == 0) return;
  gadget.controls.mask ^= flip.reads();
  if (flip.controls.values == 0) gadget.angle = -gadget.angle;
}

// A circuit of primitives.
struct Lowered {
  // For each qubit, the gates that make its factor of the starting product state from |0>. The list
  // is empty if the gates act on a state that is there already.
  std::vector<GateRun> start;
  std::vector<Primitive> primitives;
};

}  // namespace ketstream::kernels::circuit
