// A Gram batch's memory, and its steps. Each step is a job of its own, so streams take turns
// between tiles, and a cancelled batch stops at the next.
#pragma once

#include <memory>

#include "server/engine/engine.h"
#include "server/engine/tiling.h"

namespace ketstream::server {

// Rows in host memory that make one side of a matrix.
struct Operand {
  kernels::Plan plan;
  kernels::Features features;
  Memory rows;
  // The features of all the rows, in the engine's space, if they are kept.
  Memory kept;
};

// Not thread-safe.
class GramWork {
 public:
  // Has no tiles, but makes the rows' features if there is memory to spare for them.
  static absl::StatusOr<GramWork> ForReference(const kernels::Plan& plan, const Engine& engine);
  // With no `reference`, the matrix is that of the rows against themselves.
  static absl::StatusOr<GramWork> ForMatrix(const kernels::Plan& plan,
                                            std::shared_ptr<const Operand> reference,
                                            const Engine& engine);

  const Bytes& need() const { return layout_.need; }
  // The caller then fills `own().rows`.
  void Attach(MemoryPool::Lease lease);
  const Operand& own() const { return own_; }

  // A step's result stays valid while this many, itself included, are made.
  int slots() const { return layout_.slots; }
  bool done() const { return tiling_.done(); }
  // Once done, this is a step that does nothing.
  GramStep Next();

 private:
  // Offsets. The rows are at the start of the host memory.
  struct Layout {
    Bytes need;
    int slots = 0;
    int slices = 1;
    uint64_t slot_bytes = 0;
    uint64_t results = 0;
    // These are in the engine's space.
    uint64_t panel = 0;
    uint64_t passing = 0;
    uint64_t sums = 0;
    uint64_t staging = 0;
    uint64_t entries = 0;
  };

  GramWork(const kernels::Plan& plan, std::shared_ptr<const Operand> reference,
           const Engine& engine);

  const Operand& columns() const { return reference_ != nullptr ? *reference_ : own_; }
  int LongestEdge(const Engine& engine) const;
  uint64_t Place(Space space, uint64_t bytes);
  void LayOutReference(bool keep);
  void LayOutMatrix();
  bool FitsIn(const Bytes& room) const;
  absl::Status CheckLimit(const Engine& engine) const;

  Operand own_;
  std::shared_ptr<const Operand> reference_;
  Space space_;
  bool is_reference_ = false;
  Tiling tiling_;
  Layout layout_;
  MemoryPool::Lease lease_;
  int64_t steps_ = 0;
};

}  // namespace ketstream::server
