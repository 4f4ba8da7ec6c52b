// A batch that an engine's threads run, as its caller sees it.
#pragma once

#include <memory>

#include "absl/synchronization/mutex.h"
#include "server/runtime/runtime.h"

namespace ketstream::embedded {

// Thread-safe.
class Batch {
 public:
  struct Progress {
    // Set once the engine no longer uses the caller's arrays.
    bool has_ended = false;
    absl::Status status;
    // For a Gram matrix, the entries that are done.
    uint64_t entries = 0;
    // For an operation that gives text.
    server::Output output;
  };

  // Submits the request. `is_symmetric` is for a matrix whose tiles stand for their transposes too.
  static absl::StatusOr<std::shared_ptr<Batch>> Start(const server::Runtime& runtime,
                                                      server::Request request,
                                                      server::FindArrays arrays, bool is_symmetric);

  // Returns when the batch has ended, or after `patience`.
  Progress Wait(absl::Duration patience) const;
  void Cancel() const { submitted_.Cancel(); }

  const server::Submitted& submitted() const { return submitted_; }

 private:
  class Watcher;

  mutable absl::Mutex mutex_;
  Progress progress_ ABSL_GUARDED_BY(mutex_);
  server::Submitted submitted_;
};

}  // namespace ketstream::embedded
