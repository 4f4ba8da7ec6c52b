#include "server/runtime/flow_queue.h"

#include <algorithm>

namespace ketstream::server {

void FlowQueue::Push(Submission submission, bool has_started) {
  Flow& flow = flows_[submission.listener.get()];
  const Claim claim = {&flow, submission.seconds};
  if (flow.queued.empty()) ++waiting_flows_;
  if (has_started) {
    flow.queued.push_front(std::move(submission));
  } else {
    flow.queued.push_back(std::move(submission));
  }
  flow.end = std::max(flow.end, clock_) + claim.seconds;
  claims_.emplace_hint(claims_.end(), flow.end, claim);
}

Submission FlowQueue::Pop() {
  const auto [end, claim] = *claims_.begin();
  claims_.erase(claims_.begin());
  // Flows that are running aren't counted here. So the clock goes at half speed, lest it pass
  // claims that still wait, and otherwise keeps up with the claim that starts.
  const double share = claim.seconds / static_cast<double>(2 * waiting_flows_);
  clock_ = std::max(clock_, std::clamp(clock_ + share, end - claim.seconds, end));

  std::deque<Submission>& queued = claim.flow->queued;
  Submission submission = std::move(queued.front());
  queued.pop_front();
  if (queued.empty()) --waiting_flows_;
  if (++pops_since_sweep_ > flows_.size() + 256) {
    pops_since_sweep_ = 0;
    absl::erase_if(flows_, [clock = clock_](const auto& each) {
      return each.second.queued.empty() && each.second.end <= clock;
    });
  }
  return submission;
}

std::deque<Submission> FlowQueue::Withdraw(const WorkListener* listener) {
  auto flow = flows_.extract(listener);
  if (flow.empty() || flow.mapped().queued.empty()) return {};
  const Flow* own = &flow.mapped();
  --waiting_flows_;
  std::erase_if(claims_, [&](const auto& each) { return each.second.flow == own; });
  return std::move(flow.mapped().queued);
}

}  // namespace ketstream::server
