// Divides the time that passes between the groups of steps that an engine runs at once.
#pragma once

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace ketstream::server {

// While n groups run, the clock goes at 1 / n of the real speed. So a group's share is the
// difference between its two readings. Thread-safe.
class BusyClock {
 public:
  absl::Duration Start(absl::Time now) { return Read(now, 1); }
  absl::Duration Stop(absl::Time now) { return Read(now, -1); }

 private:
  absl::Duration Read(absl::Time now, int change) {
    const absl::MutexLock lock(mutex_);
    if (now > changed_) {
      if (running_ > 0) reading_ += (now - changed_) / running_;
      changed_ = now;
    }
    running_ += change;
    return reading_;
  }

  absl::Mutex mutex_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time changed_ ABSL_GUARDED_BY(mutex_);
  absl::Duration reading_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::server
