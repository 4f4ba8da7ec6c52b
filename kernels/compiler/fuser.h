// Takes primitives in order, and makes fewer of them.
#pragma once

#include "kernels/compiler/primitive.h"

namespace ketstream::kernels::circuit {

// It fuses each qubit's runs of gates, moves the first of them into the starting state, and turns a
// diagonal between two equal CX into terms.
class Fuser {
 public:
  Fuser(int qubits, bool from_product_state);

  // `target` is a bit.
  void Add(uint32_t target, OneQubitGate local);
  // One that involves any number of qubits but one.
  void Add(Primitive primitive);

  size_t size() const { return out_.primitives.size(); }

  // In the result, terms that can be applied together stand together, and equal ones are merged.
  Lowered Finish() &&;

 private:
  void EndRun(int qubit);
  // Whether `flip` has undone an earlier one.
  bool Cancels(const Primitive& flip);

  std::vector<GateRun> runs_;
  // The qubits that are still a factor of the state by themselves.
  uint32_t untouched_;
  Lowered out_;
};

}  // namespace ketstream::kernels::circuit
