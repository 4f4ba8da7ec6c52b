// A queue in which the streams share a device's time, whatever each has queued.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/runtime/types.h"

namespace ketstream::server {

// Told, on a worker's thread, when parts have ended and the device no longer uses their memory.
class WorkListener {
 public:
  virtual ~WorkListener() = default;
  // Called for each work of a group, and then `Flush` for each.
  virtual void PartEnded(Work& work) = 0;
  virtual void Flush() = 0;
};

// A work that waits for its next step. Those with the same listener are one flow.
struct Submission {
  std::shared_ptr<Work> work;
  std::shared_ptr<WorkListener> listener;
  // The step's estimate, and since when it has waited.
  double seconds = 0;
  absl::Time since;
};

// This is weighted fair queueing (Demers, Keshav and Shenker, 1989). The step that goes next is the
// one that would end first if all flows ran at once at equal speeds. So a tiny step overtakes all
// longer ones, and no flow starves. Thread-safe.
class FairQueue {
 public:
  // A work that has had a step already goes ahead of the rest of its flow.
  void Push(Submission submission, bool has_started);

  // Waits for a submission, then takes more that are already queued, up to `max_count` and
  // `max_seconds` in all. Returns nothing once the queue is closed and empty.
  std::vector<Submission> PopGroup(size_t max_count, double max_seconds);

  // Takes a flow's submissions out.
  std::deque<Submission> Withdraw(const WorkListener* listener);

  void Close();

  size_t size() const { return size_; }

 private:
  struct Flow {
    std::deque<Submission> queued;
    // The virtual time at which the flow's last claim ends.
    double end = 0;
  };
  // A flow's claim on the device, for one step. It goes to whichever submission is first in the
  // flow by then.
  struct Claim {
    Flow* flow;
    double seconds;
  };

  Submission Pop() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  // A flow with nothing queued is kept while its last claim ends ahead of the clock.
  absl::node_hash_map<const WorkListener*, Flow> flows_ ABSL_GUARDED_BY(mutex_);
  // The claims, by the virtual time at which they end.
  std::multimap<double, Claim> claims_ ABSL_GUARDED_BY(mutex_);
  // Virtual time: the time that a flow would have had so far, had it always been waiting.
  double clock_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t waiting_flows_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t pops_since_sweep_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether a consumer is polling `size_` rather than sleeping, and so needs no signal.
  bool watched_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<size_t> size_ = 0;
  absl::CondVar pushed_;
};

}  // namespace ketstream::server
