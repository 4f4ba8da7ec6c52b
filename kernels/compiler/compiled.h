// The circuit compiler, and its result. It touches no device, and both backends run the same
// tables.
//
//   Circuit --expressions.h--> instructions for the angles
//           --lower.h, fuser.h--> Lowered --schedule.h--> PassPlan --layout.h, emitter.h--> Tables
//
// print.h and disassembler.h give each stage a text form.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/circuit/circuit.h"
#include "kernels/compiler/code.h"
#include "kernels/compiler/expressions.h"
#include "kernels/compiler/footprint.h"
#include "kernels/compiler/packed.h"
#include "kernels/math/scalar_type.h"

namespace ketstream::kernels::circuit {

struct LoweredCircuit;
struct Tables;

class Compiled {
 public:
  // An error names the gate. Compiling may take `memory` bytes.
  static absl::StatusOr<Compiled> From(const Circuit& circuit,
                                       Direction direction = Direction::kForward,
                                       uint64_t memory = kMostCompileBytes);
  // The later stages of From, for a circuit that was lowered in the same direction.
  static Compiled FromLowered(const Circuit& circuit, LoweredCircuit lowered, Direction direction);

  // A program that only evaluates the angles, and has no passes.
  static Compiled OfAngles(const Circuit& circuit, Expressions expressions);

  const Size& size() const { return size_; }
  std::span<const Pass> passes() const { return passes_; }
  // Whether an angle is computed, and so could leave a function's domain.
  bool has_functions() const { return size_.levels > 1; }
  // The memory that this holds.
  uint64_t bytes() const;

  // All of the tables. `At` finds them there or in a copy, which must be aligned to 16 bytes.
  std::span<const std::byte> tables() const { return tables_.bytes(); }
  Code At(const std::byte* tables, const double* weights) const;

  // Says why an instruction gives no finite number for `row`, and names the gate that needs it.
  // Only a forward program keeps the gates' names.
  std::string Explain(uint32_t instruction, RealInput row, const double* weights) const;

 private:
  static Compiled Of(const Circuit& circuit, Expressions expressions, Tables tables,
                     Direction direction);

  Size size_;
  std::vector<Pass> passes_;
  Packed tables_;
  // For each instruction the first gate that needs it, and for each gate its label.
  std::vector<uint32_t> gates_;
  std::vector<std::string> labels_;
};

}  // namespace ketstream::kernels::circuit
