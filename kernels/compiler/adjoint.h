// Compiles what a circuit's gradient needs: its inverse, the probes, and the uses of each number.
// adjoint_code.h explains the method.
#pragma once

#include "kernels/compiler/adjoint_code.h"
#include "kernels/compiler/compiled.h"

namespace ketstream::kernels::circuit {

// The two tables of AdjointCode that have these names.
struct UseTables {
  std::vector<uint32_t> first_uses;
  std::vector<Use> uses;
};

// Reads the code's instructions, levels, factors and summands.
UseTables UsesOf(const Code& code, const GradientOffsets& gradients);

class Adjoint {
 public:
  static absl::StatusOr<Adjoint> From(const Circuit& circuit, uint64_t memory);

  const Compiled& inverse() const { return inverse_; }
  // The probes of each of the inverse's passes.
  std::span<const ProbeRange> probes() const { return probes_; }
  const GradientOffsets& gradients() const { return gradients_; }
  uint32_t uses() const { return uses_; }
  // The memory that this holds.
  uint64_t bytes() const;

  // The AdjointCode's tables. `At` finds them there or in a copy, which must be aligned to 16
  // bytes.
  std::span<const std::byte> tables() const { return tables_.bytes(); }
  AdjointCode At(const std::byte* tables) const;

 private:
  Compiled inverse_;
  std::vector<ProbeRange> probes_;
  GradientOffsets gradients_;
  uint32_t uses_ = 0;
  Packed tables_;
};

}  // namespace ketstream::kernels::circuit
