// Compiles a lowered circuit for the executors of small circuits. small_code.h explains the tables.
#pragma once

#include <optional>

#include "kernels/compiler/lower.h"
#include "kernels/compiler/packed.h"
#include "kernels/compiler/small_code.h"

namespace ketstream::kernels::circuit {

class SmallCircuit {
 public:
  // What backends estimate one row's time from.
  struct Work {
    // The matrices outside the start. Each counts by the share of the state that it acts on.
    double matrices = 0;
    double gadgets = 0;
    double row_factors = 0;
  };

  // Empty if the circuit has too many qubits, or if its numbers for a few rows don't fit a cache.
  static std::optional<SmallCircuit> From(const Circuit& circuit, const LoweredCircuit& lowered);

  const SmallCounts& counts() const { return counts_; }
  const Work& work() const { return work_; }
  // The memory that this holds.
  uint64_t bytes() const { return sizeof(*this) + tables().size(); }

  // All of the tables. `At` finds them there or in a copy, which must be aligned to 16 bytes.
  std::span<const std::byte> tables() const { return tables_.bytes(); }
  SmallCode At(const std::byte* tables, const double* weights) const;

 private:
  SmallCounts counts_;
  Work work_;
  GradientOffsets gradients_;
  Packed tables_;
};

}  // namespace ketstream::kernels::circuit
