// The text forms of the compiler's stages, for people and for tests. disassembler.h has the last.
//
//   x[2], w[2], v2   an input, a weight, and the value of instruction 2
//   expY(a)          exp(iaY); likewise expX and expZ, and phase(a) is diag(1, exp(ia))
//   0.25 turn        a constant angle, as a fraction of 2 pi
//   q2, !q2          bit 2 of an amplitude's index; as a control, where it is 1 or 0
#pragma once

#include <span>
#include <string>

#include "kernels/compiler/expressions.h"
#include "kernels/compiler/schedule.h"

namespace ketstream::kernels::circuit {

// A line for each instruction, such as "v3 = v0 * w[1]".
std::string TextOf(std::span<const Instruction> instructions, const double* constants);

// A line for each qubit's start, and then one for each primitive.
std::string TextOf(const Lowered& lowered);

// The pass's tile, and each round with its register qubits and its primitives.
std::string TextOf(const PassPlan& pass);

std::string TextOf(const Angle& angle);
std::string TextOf(const OneQubitGate& gate);

// The set bits of `mask`, each after a space, such as " q0 !q3". One that isn't set in `values` is
// negated.
std::string BitsText(char letter, uint32_t mask, uint32_t values = ~uint32_t{0});

// The same with runs joined, such as "q0-q2 q5".
std::string RangesText(uint32_t mask);

}  // namespace ketstream::kernels::circuit
