// A queue that shares a device's time evenly between users, and then between a user's streams.
//
// Two rules give a user with one call as much as a user with many:
//
// - Order. Each user has a virtual time, which grows by the estimate of each step that it gets, and
// is
//   corrected by the time that the step took. The user whose next step would end first goes next.
//   One who has been away gets no credit for that, as in start-time fair queueing (Goyal, Vin and
//   Cheng, 1996).
// - Width. Several workers run steps at once, and one call can occupy only one of them. So a user
//   gets at most workers / users of them, or one. A user who is alone gets them all. One who waits
//   for each reply is away for a round trip between two calls, and still counts meanwhile.
//   Otherwise each of those calls would find all workers taken.
#pragma once

#include <atomic>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/runtime/flow_queue.h"

namespace ketstream::server {

// The users who have steps queued or running, in any of an engine's queues. Thread-safe.
class ActiveUsers {
 public:
  // A user counts for `linger` after the last step.
  explicit ActiveUsers(absl::Duration linger = absl::ZeroDuration()) : linger_(linger) {}

  // `change` is 1 when one of the queues gets work of the user's, and -1 when it has none left.
  void Add(UserKey user, int change);
  int Count();

 private:
  struct Presence {
    int queues = 0;
    absl::Time counts_until;
  };

  const absl::Duration linger_;
  absl::Mutex mutex_;
  absl::flat_hash_map<UserKey, Presence> users_ ABSL_GUARDED_BY(mutex_);
};

// Thread-safe.
class FairQueue {
 public:
  // `workers` is the number of its consumers.
  FairQueue(ActiveUsers& active, int workers) : active_(active), workers_(workers) {}

  // A work that has had a step already goes ahead of the rest of its flow.
  void Push(Submission submission, bool has_started);

  // A user who has steps in a consumer's group. The consumer says how much longer than estimated
  // they took, which may be negative.
  struct RunningUser {
    UserKey key;
    double excess_seconds = 0;
  };
  using Running = std::vector<RunningUser>;

  // Waits for a submission, then takes more that are already queued, up to `max_count` and
  // `max_seconds` in all. Returns nothing once the queue is closed and has nothing for this
  // consumer. `running` is the consumer's own: its last group counts as running until this call.
  std::vector<Submission> PopGroup(size_t max_count, double max_seconds, Running& running);

  // Takes a flow's submissions out.
  std::deque<Submission> Withdraw(const WorkListener& listener);

  void Close();

  size_t size() const { return size_; }

 private:
  struct User {
    FlowQueue flows;
    // The virtual time at which the user's next step starts.
    double start = 0;
    // The number of running groups that have a step of the user's.
    int groups = 0;

    bool is_active() const { return groups > 0 || !flows.empty(); }
  };
  using Users = absl::node_hash_map<UserKey, User>;

  // The user whose step goes next in a group that has `running`, or null if none may.
  Users::pointer Next(const Running& running) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  ActiveUsers& active_;
  const int workers_;
  absl::Mutex mutex_;
  // A user with no work is kept for a while, until the others have caught up.
  Users users_ ABSL_GUARDED_BY(mutex_);
  // Virtual time: the latest start of a step.
  double clock_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether a consumer is polling `size_` rather than sleeping, and so needs no signal.
  bool watched_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<size_t> size_ = 0;
  absl::CondVar pushed_;
};

}  // namespace ketstream::server
