// What the compiler reduces gates to. From here on, qubit k is bit k of an amplitude's index.
#pragma once

#include <bit>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/compiler/code.h"

namespace ketstream::kernels::circuit {

struct Angle {
  // This bounds the work of one GPU thread.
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

// Matrices on one qubit, the earliest first.
using GateRun = std::vector<OneQubitGate>;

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
  // As a bit, and zero for a term.
  uint32_t target = 0;
  Controls controls;
  Angle angle;
  GateRun run;

  // The qubits on which it is diagonal.
  uint32_t reads() const { return controls.mask; }
  // X or CX, which only moves amplitudes, and does so linearly in their indices.
  bool is_linear() const { return kind == Kind::kFlip && std::popcount(controls.mask) <= 1; }
};

inline Primitive Gadget(uint32_t mask, Angle angle) {
  return {.controls = {.mask = mask}, .angle = std::move(angle)};
}

// Changes `term` so that it can pass `flip`, which is linear, in either direction.
inline void MoveAcross(const Primitive& flip, Primitive& gadget) {
  if ((gadget.reads() & flip.target) == 0) return;
  gadget.controls.mask ^= flip.reads();
  if (flip.controls.values == 0) gadget.angle = -gadget.angle;
}

// A circuit of primitives.
struct Lowered {
  // For each qubit, what makes its part of the starting product state from |0>. It is empty if the
  // start is the row's amplitude encoding.
  std::vector<GateRun> start;
  std::vector<Primitive> primitives;
};

}  // namespace ketstream::kernels::circuit
