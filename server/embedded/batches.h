// The batches that have been started and not yet released, by their numbers.
#pragma once

#include <atomic>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/embedded/batch.h"

namespace ketstream::embedded {

// Thread-safe.
class Batches {
 public:
  // For the library's own batches. A caller's numbers stay far below these.
  uint64_t NewNumber() { return --last_own_number_; }

  // Makes room for the batch before it starts, so that no batch runs without being listed.
  absl::Status Add(uint64_t number,
                   absl::FunctionRef<absl::StatusOr<std::shared_ptr<Batch>>()> start);
  // Null if the number isn't in use.
  std::shared_ptr<Batch> Find(uint64_t number) const;
  // Cancels the batch, waits for its end, and frees its number.
  void Release(uint64_t number);
  // Cancels every batch, and waits for them all.
  void StopAll() const;

 private:
  std::atomic<uint64_t> last_own_number_ = UINT64_MAX;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Batch>> batches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::embedded
