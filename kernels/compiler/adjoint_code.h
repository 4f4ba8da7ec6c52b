// The tables that turn a run of a circuit's inverse into a gradient, by the adjoint method.
//
// The inverse is applied to two arrays: the state psi, and its cotangent lambda, for which a change
// of the loss is Re <lambda|d psi>. For a factor exp(iaP) of the inverse, the loss's slope in a is
// then Im <lambda|P|psi>, taken where that factor stands. Around each op, probes take such sums,
// the torques. Those of a gate's qubit serve for all of its factors. A slope is finally handed down
// through the expressions, to the row's values and the weights.
#pragma once

#include "kernels/compiler/code.h"

namespace ketstream::kernels::circuit {

// For an op or a recipe whose angles are all constant.
inline constexpr uint32_t kNoProbes = ~uint32_t{0};

// A matrix on a qubit has four probes: for |0><0|, |1><1|, X and Y. A table has one for each of a
// thread's amplitudes, and a term has one. In a mirror layer, that of Y is taken after the op,
// since it commutes with a rotation about Y, and that of X isn't needed.
inline constexpr uint32_t kProbesOfQubit = 4;

struct ProbeRange {
  uint32_t begin;
  uint32_t end;
};

// A row's slopes are its factors', and then those of its values, the weights and its columns. These
// are where each kind starts.
struct GradientOffsets {
  uint32_t values = 0;
  uint32_t weights = 0;
  uint32_t columns = 0;
  uint32_t end = 0;
};

// One place where a value, a weight or a column is read.
struct Use {
  enum class As : uint8_t { kSummand, kFirstOperand, kSecondOperand };
  As as;
  // A summand's.
  float scale;
  // The factor's number, or the instruction's.
  uint32_t reader;
};

// In an engine's memory.
struct AdjointCode {
  // For each op and each recipe, its first probe.
  const uint32_t* op_probes;
  const uint32_t* recipe_probes;
  const ProbeRange* group_probes;
  // For a term's probe, its qubits of the place.
  const uint32_t* probe_masks;
  // Where each slope's uses start, from that of the first value on.
  const uint32_t* first_uses;
  const Use* uses;
  GradientOffsets gradients;
};

}  // namespace ketstream::kernels::circuit
