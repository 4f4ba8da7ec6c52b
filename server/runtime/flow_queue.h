// One user's waiting steps, in an order that gives each of the user's streams the same time.
#pragma once

#include <deque>
#include <map>

#include "absl/container/node_hash_map.h"
#include "server/runtime/submission.h"

namespace ketstream::server {

// This is weighted fair queueing (Demers, Keshav and Shenker, 1989). The step that goes next is the
// one that would end first if all flows ran at once at equal speeds. So a tiny step overtakes all
// longer ones, and no flow starves. Not thread-safe.
class FlowQueue {
 public:
  // A work that has had a step already goes ahead of the rest of its flow.
  void Push(Submission submission, bool has_started);

  bool empty() const { return claims_.empty(); }
  const Submission& front() const { return claims_.begin()->second.flow->queued.front(); }
  Submission Pop();

  // Takes a flow's submissions out.
  std::deque<Submission> Withdraw(const WorkListener* listener);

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

  // A flow with nothing queued is kept while its last claim ends ahead of the clock.
  absl::node_hash_map<const WorkListener*, Flow> flows_;
  // The claims, by the virtual time at which they end.
  std::multimap<double, Claim> claims_;
  // Virtual time: the time that a flow would have had so far, had it always been waiting.
  double clock_ = 0;
  size_t waiting_flows_ = 0;
  size_t pops_since_sweep_ = 0;
};

}  // namespace ketstream::server
