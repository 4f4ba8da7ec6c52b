// A circuit as text for people, with a line for each computed node and each gate:
//
//   3 qubits, 1 inputs, 1 weights; qubit 0 is the lowest bit; starts from |0>
//   n2 = x[0] * w[0]
//   rotation Y(n2) q0
//   x q1 if q0 !q2
#pragma once

#include <string>
#include <string_view>

#include "kernels/circuit/circuit.h"

namespace ketstream::kernels::circuit {

// For a circuit that Check has passed.
std::string TextOf(const Circuit& circuit);

// Such as "sin(a)" or "a * b". A function of one operand ignores `b`.
std::string CallText(Function function, std::string_view a, std::string_view b);

// The name of a fixed gate that has this matrix, or else its entries.
std::string TextOf(const Matrix& matrix);

}  // namespace ketstream::kernels::circuit
