// A Method gives a circuit's expectations of Pauli strings and projectors, or their gradients,
// without taking the whole state vector through every gate. There are three, and all are exact:
//
//   a chain           pauli_chain.h, for circuits with few gates across each cut
//   light cones       cone_states.h, with a small state vector for each term
//   a growing state   growing_state.h, which takes in each qubit only when the gates need it
//
// choice.h picks one by its cost, or else the state vector. A method sees only the values of its
// angles, and procedures.cc does all that comes before and after:
//
//   rows, weights --> angles --Method--> pieces --> expectations
//   rows, weights --> angles --Method--> the angles' gradients --> those of the rows and weights
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/backend/method_arrays.h"
#include "kernels/backend/sequence.h"
#include "kernels/operations/operation.h"

namespace ketstream::kernels {

// An angle is `scale` times the value of one of the circuit's nodes.
struct NodeAngle {
  uint32_t node;
  float scale;
};

struct MethodCost {
  // A GPU's time is judged for so many rows, between a search for an energy and a large training
  // step.
  static constexpr double kGpuRows = 128;
  // How many times as fast as a core an H200 is on state vectors that fill its tiles, and on
  // others.
  static constexpr double kTileSpeedup = 550;
  static constexpr double kOtherSpeedup = 100;

  double GpuMicroseconds() const {
    return serial_microseconds +
           kGpuRows * nanoseconds / 1e3 / (fills_tiles ? kTileSpeedup : kOtherSpeedup);
  }

  // For one row, on one core of a CPU.
  double nanoseconds = 0;
  // What a GPU can't spread over the rows: steps that follow each other, and launches.
  double serial_microseconds = 0;
  bool fills_tiles = false;
};

// A method's work on one backend, in groups of up to some number of rows.
class MethodRun {
 public:
  virtual ~MethodRun() = default;
  virtual uint64_t scratch_bytes() const = 0;
  // The loops must not outlive this.
  virtual void AddLoops(const MethodArrays& arrays, Sequence& sequence) const = 0;
};

// It is made for some observables, and for either expectations or gradients. It never changes.
class Method {
 public:
  virtual ~Method() = default;

  // About how much scratch a row takes, and how many rows a group should at least have.
  virtual uint64_t RowBytes(const Backend& backend) const = 0;
  virtual int64_t LeastRows(const Backend& backend) const = 0;
  // The run must not outlive this. It may take `spare_bytes` beside the rows' own.
  virtual std::unique_ptr<MethodRun> RunOn(const Backend& backend, int64_t rows,
                                           uint64_t spare_bytes) const = 0;
  virtual std::span<const std::byte> tables() const = 0;
  // The memory that this holds.
  virtual uint64_t bytes() const = 0;

  std::vector<NodeAngle> angles;
  // An expectation is the sum of some pieces. This has where each observable's start, and then
  // where the last one's end.
  std::vector<uint32_t> first_pieces;
  MethodCost cost;
  // Such as "a chain of bond 8".
  std::string description;
};

}  // namespace ketstream::kernels
