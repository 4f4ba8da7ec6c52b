// Measures and applies Pauli strings on the CPU, in vectors of two amplitudes. It computes what
// kernels/backend/paulis.h does, but takes neighbouring amplitudes together, and decodes each term
// only once for a tile.
#pragma once

#include "kernels/backend/primitives.h"

namespace ketstream::kernels::cpu {

// A state must have so many qubits, which is one block of vectors.
inline constexpr int kLeastPauliQubits = 4;

// A tile is 2^kTileBits amplitudes, or a shorter row. The tiles of all rows are counted together.
void MeasureTile(const Measure& job, int64_t tile);
void ObserveTile(const Observe& job, int64_t tile);

}  // namespace ketstream::kernels::cpu
