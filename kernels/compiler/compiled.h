// The circuit compiler, and its result. It is pure: it touches no device, and both engines run the
// same tables.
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

struct Tables;

class Compiled {
 public:
  // An error names the gate. Compiling may take `memory` bytes.
  static absl::StatusOr<Compiled> From(const Circuit& circuit,
                                       Direction direction = Direction::kForward,
                                       uint64_t memory = kMostCompileBytes);

  // It has no passes, and only works out the angles.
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

  // Why an instruction gives no finite number for `row`, with the gate that needs it. Only forward.
  std::string Explain(uint32_t instruction, RealInput row, const double* weights) const;

 private:
  static Compiled Of(const Circuit& circuit, Expressions expressions, Tables tables,
                     Direction direction);

  Size size_;
  std::vector<Pass> passes_;
  Packed tables_;
  // For each instruction, and for each gate.
  std::vector<uint32_t> gates_;
  std::vector<std::string> labels_;
};

}  // namespace ketstream::kernels::circuit
