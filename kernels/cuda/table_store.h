// Keeps the tables of programs and methods in a GPU's memory, so that a batch doesn't have to
// upload them.
//
// The store is one block, which is allocated at the start, because cudaMalloc and cudaFree would
// stall every stream later. A table keeps its space until its owner is destroyed. Each batch
// holds those owners, so no kernel can still be reading the table then.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>

#include "absl/synchronization/mutex.h"

namespace ketstream::kernels::cuda {

// Thread-safe.
class TableStore {
 public:
  static constexpr uint64_t kBytes = uint64_t{16} << 20U;
  // A program with larger tables runs for far longer than their upload takes.
  static constexpr uint64_t kMostInTable = uint64_t{1} << 20U;

  struct Entry {
    std::weak_ptr<const void> owner;
    std::byte* address;
    uint64_t bytes;
    // Set by whoever has copied the table there, once the copy is complete.
    std::atomic<bool> is_filled = false;
  };

  // `memory` has kBytes.
  explicit TableStore(std::shared_ptr<std::byte> memory) : memory_(std::move(memory)) {}

  // The entry for a table that `owner` holds, or null if there is no room.
  std::shared_ptr<Entry> Find(const std::shared_ptr<const void>& owner,
                              std::span<const std::byte> table);

 private:
  const std::shared_ptr<std::byte> memory_;
  absl::Mutex mutex_;
  // The entries by their tables' addresses on the host, and by their offsets in the block.
  std::map<const std::byte*, std::shared_ptr<Entry>> of_table_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, std::shared_ptr<Entry>> at_offset_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::kernels::cuda
