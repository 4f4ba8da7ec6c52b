// Gate fusion: takes primitives in the circuit's order, and makes fewer of them.
#pragma once

#include "kernels/compiler/primitive.h"

namespace ketstream::kernels::circuit {

// The fuser does three things:
//   - Consecutive gates on one qubit become one run, which is applied as one matrix.
//   - A qubit's first run becomes its factor of the starting product state.
//   - CX, a diagonal gate, and the same CX again become phase gadgets, with no CX.
class Fuser {
 public:
  Fuser(int qubits, bool from_product_state);

  // Adds a gate on one qubit. `target` is that qubit's bit.
  void Add(uint32_t target, OneQubitGate local);
  // Adds a primitive on no qubit, or on several.
  void Add(Primitive primitive);

  size_t size() const { return out_.primitives.size(); }

  // In the result, phase gadgets that can be applied together stand together, and those on the same
  // qubits are merged.
  Lowered Finish() &&;

 private:
  void EndRun(int qubit);
  // Removes an earlier, equal flip if only phase gadgets stand in the way, and returns whether it
  // did.
  bool Cancels(const Primitive& flip);

  std::vector<GateRun> runs_;
  // A bit for each qubit that is still unentangled, and whose run can go into the starting state.
  uint32_t untouched_;
  Lowered out_;
};

}  // namespace ketstream::kernels::circuit
