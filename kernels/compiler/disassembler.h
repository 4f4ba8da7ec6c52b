// Prints the tables of code.h. It reads only what the interpreter reads, so the text shows what
// will run. print.h has the notation, to which this adds r0 to r3 for a round's register qubits,
// and p0, p1 and so on for the bits of a thread's position.
#pragma once

#include <cstddef>
#include <string>

#include "kernels/compiler/compiled.h"

namespace ketstream::kernels::circuit {

// A text that would be longer than `most_bytes` is cut after a whole line, and ends in "...".
std::string Disassemble(const Compiled& compiled, size_t most_bytes = SIZE_MAX);

}  // namespace ketstream::kernels::circuit
