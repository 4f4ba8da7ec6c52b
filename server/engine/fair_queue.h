// A queue in which the submitters take turns, however many jobs each has queued.
#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/engine/job.h"

namespace ketstream::server {

class FairQueue {
 public:
  void Push(Submission submission);

  // Waits for a job, then takes what is already queued, up to `max_jobs` and about `max_bytes` of
  // input and output. Returns nothing once the queue is closed and empty.
  std::vector<Submission> PopGroup(size_t max_jobs, uint64_t max_bytes);

  void Close();

  size_t size() const { return size_; }

 private:
  absl::Mutex mutex_;
  // One queue, never empty, for each listener, in the order of their turns.
  std::list<std::deque<Submission>> flows_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether a consumer is polling `size_` rather than sleeping, and so needs no signal.
  bool watched_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<size_t> size_ = 0;
  absl::CondVar pushed_;
};

// The bytes that a job reads and writes. A tile's arithmetic counts as the bytes that take as long.
uint64_t TrafficOf(const Job& job);

}  // namespace ketstream::server
