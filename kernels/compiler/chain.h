// Compiles a circuit whose gates join only neighbouring qubits to a matrix product state.
// chain_code.h explains the result.
#pragma once

#include <memory>

#include "kernels/compiler/chain_code.h"
#include "kernels/compiler/compiled.h"

namespace ketstream::kernels::chain {

// The most matrices on one site, which bounds the work of one GPU thread.
inline constexpr uint32_t kMaxSiteGates = 8192;

class Chain {
 public:
  // For a circuit that circuit::Check has passed. An error says which gate makes it no chain.
  static absl::StatusOr<Chain> From(const circuit::Circuit& circuit);

  int bond() const { return bond_; }
  double mean_gates() const { return mean_gates_; }
  // The circuit's expressions, compiled with no passes.
  const std::shared_ptr<const circuit::Compiled>& angles() const { return angles_; }
  // The memory that this holds.
  uint64_t bytes() const { return sizeof(*this) + tables().size() + angles_->bytes(); }

  // The chain's Tables. `At` finds them there or in a copy, which must be aligned to 16 bytes.
  std::span<const std::byte> tables() const { return tables_.bytes(); }
  Tables At(const std::byte* tables) const;

 private:
  int bond_ = 1;
  double mean_gates_ = 0;
  std::shared_ptr<const circuit::Compiled> angles_;
  circuit::Packed tables_;
};

}  // namespace ketstream::kernels::chain
