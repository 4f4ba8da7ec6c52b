#include "server/runtime/fair_queue.h"

#include <algorithm>

#include "common/spin.h"

namespace ketstream::server {

void FairQueue::Push(Submission submission, bool has_started) {
  const absl::MutexLock lock(mutex_);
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
  if (size_++ == 0 && !watched_) pushed_.Signal();
}

std::vector<Submission> FairQueue::PopGroup(size_t max_count, double max_seconds) {
  const absl::MutexLock lock(mutex_);
  if (claims_.empty() && !watched_) {
    // About one round trip of a Python client's over TCP, so that its next batch finds a consumer
    // awake.
    constexpr std::chrono::microseconds kSpin(1000);
    watched_ = true;
    mutex_.unlock();
    SpinUntil([&] { return size_ > 0; }, kSpin);
    mutex_.lock();
    watched_ = false;
  }
  while (claims_.empty() && !closed_) pushed_.Wait(&mutex_);

  std::vector<Submission> group;
  group.reserve(std::min(max_count, claims_.size()));
  for (double seconds = 0; !claims_.empty() && group.size() < max_count;) {
    seconds += claims_.begin()->second.flow->queued.front().seconds;
    if (!group.empty() && seconds > max_seconds) break;
    group.push_back(Pop());
  }
  size_ -= group.size();
  if (size_ > 0) pushed_.Signal();
  return group;
}

Submission FairQueue::Pop() {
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

std::deque<Submission> FairQueue::Withdraw(const WorkListener* listener) {
  const absl::MutexLock lock(mutex_);
  auto flow = flows_.extract(listener);
  if (flow.empty() || flow.mapped().queued.empty()) return {};
  const Flow* own = &flow.mapped();
  --waiting_flows_;
  size_ -= std::erase_if(claims_, [&](const auto& each) { return each.second.flow == own; });
  return std::move(flow.mapped().queued);
}

void FairQueue::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  pushed_.SignalAll();
}

}  // namespace ketstream::server
