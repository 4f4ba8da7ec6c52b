// Decides whether a batch or a call that failed is tried again, and how long to pause first.
#pragma once

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace ketstream::client {

// Counts the resends of one batch or call.
class Backoff {
 public:
  explicit Backoff(int retries) : retries_(retries) {}

  // Whether the failure is one that passes, and a retry is left.
  bool Allows(const absl::Status& failure) const;

  // The length is partly random, so that clients that failed together come back apart.
  void Pause(const absl::Status& failure, absl::Time deadline) const;

  void Count(const absl::Status& failure);

  // If the failure allows another try, pauses, counts the try and returns true.
  bool PauseToRetry(const absl::Status& failure, absl::Time deadline);

  void GiveUp() { retries_ = 0; }

  bool met_overload() const { return overloads_ > 0; }

 private:
  int retries_;
  int outages_ = 0;
  int overloads_ = 0;
};

}  // namespace ketstream::client
