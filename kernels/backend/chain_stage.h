// The primitive that runs a Pauli chain, one stage at a time. kernels/compiler/pauli_chain_code.h
// has the method, and chain_team.h the stages' code.
//
// Rows go in *packs*: one row on a GPU, and on the CPU as many as a vector has lanes. A Number is
// one value for each row of a pack.
#pragma once

#include "kernels/backend/method_arrays.h"
#include "kernels/compiler/pauli_chain_code.h"

namespace ketstream::kernels {

// A step's rotation, and then the cosine and the sine of the RZZ that it closes.
inline constexpr uint32_t kStepCoefficients = 11;
// The gradients by small turns about X, Y and Z before a step's rotation, and by that RZZ's angle.
inline constexpr uint32_t kStepTorques = 4;

// Where a pack's arrays start within its scratch, counted in Numbers. The coefficients come first.
struct ChainLayout {
  uint64_t cotangents;
  uint64_t torques;
  uint64_t left;
  uint64_t right;
  uint64_t work;
  uint64_t end;
  // A pack has so many work areas, each of `area` Numbers. With none, they are in a GPU's shared
  // memory.
  uint32_t areas;
  uint32_t area;
};

// An index is a pack and one of its `items`.
struct ChainStage {
  enum class Kind : uint8_t {
    kCoefficients,  // An item is a step or, after those, an observable's cotangent.
    kSweeps,        // Item 0 takes the left environments over `sites`. Item 1 mirrors that.
    kTerms,         // An item is a term.
    kTorques,       // The items share `sites` between them.
    kAngles,        // An item is a step, whose angles get their gradients.
  };
  Kind kind;
  uint32_t items;
  pauli::Range sites;

  pauli::Tables tables;
  pauli::Counts counts;
  ChainLayout layout;
  MethodArrays arrays;

  // Otherwise one thread does an index.
  constexpr bool needs_team() const { return kind != Kind::kCoefficients && kind != Kind::kAngles; }
};

}  // namespace ketstream::kernels
