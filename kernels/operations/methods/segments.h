// Cuts a circuit into segments, each of which acts on more qubits than the one before.
//
// A gate can be applied as soon as the state has the qubits that its earlier gates connect it to.
// Until then the other qubits are still 0, and take no memory. In three ladders of CX:
//
//   qubit 0  --1--1--1--
//   qubit 1  --1--1--2--      Each number stands for a rotation and the CX to the next qubit.
//   qubit 2  --1--2--2--      Segment 1 needs only the first four qubits.
//   qubit 3  --2--2--2--
//   qubit 4  --2--2--2--
#pragma once

#include <vector>

#include "kernels/operations/methods/light_cones.h"

namespace ketstream::kernels {

struct Segmentation {
  struct Segment {
    // The segment acts on the first so many of `qubits`.
    int width;
    std::vector<uint32_t> gates;
  };

  // The cone's qubits, in the order in which they join the state.
  std::vector<uint32_t> qubits;
  std::vector<Segment> segments;
  // The segments' cost, where that of one state vector for all the gates is 1.
  double relative_cost;
};

inline constexpr size_t kFewestSegmentedQubits = 4;

// The cheapest way with two or more segments, for a cone of kFewestSegmentedQubits to kMaxQubits.
// A further segment must also save `least_gain`, in a core's nanoseconds for a row.
Segmentation SegmentsOf(const Cone& cone, const circuit::Circuit& circuit, bool is_gradient,
                        double least_gain);

}  // namespace ketstream::kernels
