// The tables for a circuit's gradient by the adjoint method: Jones and Gacon, "Efficient
// calculation of gradients in classical simulations of variational quantum algorithms"
// (arXiv:2009.02823).
//
// The circuit's inverse is applied to two arrays together: the state psi, and its cotangent lambda,
// for which a change of the loss is Re <lambda|d psi>. For a factor exp(iaP) of the inverse, the
// loss's derivative by a is the *matrix element* Im <lambda|P|psi>, taken where that factor stands.
// So a row needs two states, however deep the circuit is.
//
//   psi    --op--op--op-->       A *probe* takes one matrix element beside an op. The four
//   lambda --op--op--op-->       probes of a qubit serve all of the factors that were fused on it.
//            |   |   |
//            probes --> gradients of factors --> of values --> of weights and inputs
//
// The last two arrows are reverse-mode differentiation of the angles' expressions. Each gradient is
// gathered from the *uses* of its number, so no two threads write the same one.
#pragma once

#include "kernels/compiler/code.h"

namespace ketstream::kernels::circuit {

// Stands for the first probe of an op or a recipe whose angles are all constant.
inline constexpr uint32_t kNoProbes = ~uint32_t{0};

// A matrix on a qubit has four probes, for P = |0><0|, |1><1|, X and Y. A table has one for each of
// a thread's amplitudes, and a phase gadget has one. In a mirror layer, Y's probe is taken after
// the op, which is right because Y commutes with a rotation about Y, and X's isn't needed.
inline constexpr uint32_t kProbesOfQubit = 4;

struct ProbeRange {
  uint32_t begin;
  uint32_t end;
};

// A row's gradients are those of its factors, and then those of its values, of the weights and of
// its columns. These are the indices at which each kind starts.
struct GradientOffsets {
  uint32_t values = 0;
  uint32_t weights = 0;
  uint32_t columns = 0;
  uint32_t end = 0;
};

// One reading of a value, a weight or a column, by an angle or by an instruction.
struct Use {
  enum class As : uint8_t { kSummand, kFirstOperand, kSecondOperand };
  As as;
  // The summand's scale.
  float scale;
  // The factor's number, or the instruction's.
  uint32_t reader;
};

// The tables, in a backend's memory.
struct AdjointCode {
  // For each op and each recipe, its first probe.
  const uint32_t* op_probes;
  const uint32_t* recipe_probes;
  const ProbeRange* group_probes;
  // For a phase gadget's probe, the gadget's qubits as bits of the position.
  const uint32_t* probe_masks;
  // For each gradient from the first value's on, where its uses start.
  const uint32_t* first_uses;
  const Use* uses;
  GradientOffsets gradients;
};

}  // namespace ketstream::kernels::circuit
