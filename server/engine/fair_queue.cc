#include "server/engine/fair_queue.h"

#include <algorithm>

#include "common/spin.h"

namespace ketstream::server {

uint64_t TrafficOf(const Job& job) {
  if (job.gram == nullptr) return job.plan.shape.input_bytes() + job.plan.shape.output_bytes();
  constexpr double kFlopsPerByte = 32;
  const kernels::Tile& tile = job.gram->tile;
  int64_t rows = tile.rows + tile.columns;
  for (const Strip& strip : job.gram->strips) rows += strip.plan.shape.rows;
  return rows * tile.features.row_bytes() + tile.bytes() +
         static_cast<uint64_t>(FlopsOf(tile.features, tile.size()) / kFlopsPerByte);
}

void FairQueue::Push(Submission submission) {
  const absl::MutexLock lock(mutex_);
  auto flow = std::ranges::find(flows_, submission.listener,
                                [](const auto& each) -> auto& { return each.front().listener; });
  if (flow == flows_.end()) flow = flows_.emplace(flow);
  flow->push_back(std::move(submission));
  if (size_++ == 0 && !watched_) pushed_.Signal();
}

std::vector<Submission> FairQueue::PopGroup(size_t max_jobs, uint64_t max_bytes) {
  const absl::MutexLock lock(mutex_);
  if (flows_.empty() && !watched_) {
    // About one round trip of a Python client's over TCP, so that its next batch finds a consumer
    // awake.
    constexpr std::chrono::microseconds kSpin(1000);
    watched_ = true;
    mutex_.unlock();
    SpinUntil([&] { return size_ > 0; }, kSpin);
    mutex_.lock();
    watched_ = false;
  }
  while (flows_.empty() && !closed_) pushed_.Wait(&mutex_);

  std::vector<Submission> group;
  for (uint64_t bytes = 0; !flows_.empty() && group.size() < max_jobs && bytes < max_bytes;) {
    std::deque<Submission>& flow = flows_.front();
    bytes += TrafficOf(*flow.front().job);
    group.push_back(std::move(flow.front()));
    flow.pop_front();
    if (flow.empty()) {
      flows_.pop_front();
    } else {
      flows_.splice(flows_.end(), flows_, flows_.begin());
    }
  }
  size_ -= group.size();
  if (size_ > 0) pushed_.Signal();
  return group;
}

void FairQueue::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
  pushed_.SignalAll();
}

}  // namespace ketstream::server
