// The one host of a process, and what keeps it safe across a fork and at an exit.
//
// A forked child inherits its parent's host without the threads, and perhaps with locks held. It
// never touches that one, and opens its own. At an exit, the destructors of CUDA and of OpenBLAS
// free what running batches use, so those are stopped first and no new one is let in.
#pragma once

#include "server/embedded/host.h"

namespace ketstream::embedded {

// Reads the flags and makes this process's host, unless it has one. Only one thread at a time may
// call it.
absl::StatusOr<KetstreamLimits> OpenHost();

// The use of the host by one call. An exit waits for it.
class Visit {
 public:
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  // Null if this process has opened none, or is exiting.
  Host* host() const;
  static absl::Status NoHost();

 private:
  struct Process* const process_;
  bool is_admitted_ = false;
};

}  // namespace ketstream::embedded
