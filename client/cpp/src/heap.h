// Private memory for arrays that travel inline.
#pragma once

#include <cstddef>
#include <map>

#include "absl/synchronization/mutex.h"

namespace ketstream::client {

// Keeps freed blocks for the next arrays of the same size. malloc returns large blocks to the
// system, and faulting their pages in again takes longer than receiving them. Thread-safe.
class Heap {
 public:
  ~Heap();

  // Null if there is no memory.
  std::byte* Take(size_t bytes);
  void Give(std::byte* block, size_t bytes);

 private:
  absl::Mutex mutex_;
  std::multimap<size_t, std::byte*> spare_ ABSL_GUARDED_BY(mutex_);
  size_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ketstream::client
