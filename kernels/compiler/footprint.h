// An upper estimate of the memory that compiling a circuit takes, so that one which would not fit
// is refused before it is allocated. The factors are measured peaks, rounded up. A circuit at every
// one of the limits in circuit.h comes to just under 1 GiB.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/circuit/circuit.h"

namespace ketstream::kernels::circuit {

inline constexpr uint64_t kMostCompileBytes = uint64_t{1} << 30U;

struct Footprint {
  // Each byte of a serialized list becomes four in the message, and four in its copy.
  static constexpr uint64_t kForTextByte = 8;
  static constexpr uint64_t kForGate = 330;
  static constexpr uint64_t kForNode = 150;
  static constexpr uint64_t kForInput = 80;
  static constexpr uint64_t kForPrimitive = 400;

  uint64_t text_bytes = 0;
  uint64_t gates = 0;
  uint64_t nodes = 0;
  uint64_t inputs = 0;
  uint64_t primitives = 0;

  // Before the gates are lowered. Only the inputs that angles can read take memory.
  static Footprint Of(const Circuit& circuit) {
    return {circuit.text_bytes, circuit.gates.size(), circuit.nodes.size(),
            circuit.amplitude_pad ? 0 : circuit.inputs};
  }

  constexpr uint64_t bytes() const {
    return kForTextByte * text_bytes + kForGate * gates + kForNode * nodes + kForInput * inputs +
           kForPrimitive * primitives;
  }

  // An error names --compile_memory, which `limit` is.
  absl::Status Within(uint64_t limit) const;
};

static_assert(Footprint{32U << 20U, kMaxGates, kMaxNodes, kMaxInputs, kMaxPrimitives}.bytes() <=
              kMostCompileBytes);

}  // namespace ketstream::kernels::circuit
