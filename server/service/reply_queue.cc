#include "server/service/reply_queue.h"

#include <algorithm>

namespace ketstream::server {
namespace {

// Even with long errors, so many fit a doorbell's packet.
constexpr int kMaxReplies = 64;
// Beside the time of a slower batch, a message of its own costs little.
constexpr absl::Duration kQuickBatch = absl::Milliseconds(5);

}  // namespace

void ReplyQueue::Charge(Batch& batch, uint64_t bytes) {
  batch.reserved = bytes;
  bytes_ += bytes;
}

Batch* ReplyQueue::Find(const Work& work) const {
  const auto found =
      std::ranges::find(batches_, &work, [](const auto& batch) { return batch->work().get(); });
  return found == batches_.end() ? nullptr : found->get();
}

bool ReplyQueue::HasRoom(const Limits& limits) const {
  if (!batches_.empty() && batches_.back()->is_reference()) return false;
  return batches_.size() < limits.stream_batches && bytes_ < limits.stream_bytes;
}

absl::Time ReplyQueue::ResponseTime() const {
  if (!FrontIsReady()) return absl::InfiniteFuture();
  // An error goes at once.
  const auto end = std::ranges::find_if_not(batches_, [](const auto& batch) {
    return batch->settled() && batch->status().ok() && batch->reply_may_wait();
  });
  const bool waits = end != batches_.end() && end != batches_.begin() && !(*end)->settled();
  return waits ? front().admitted + kQuickBatch : absl::InfinitePast();
}

void ReplyQueue::TakeResponse(const Engine& engine, Metrics& metrics, const Who& who,
                              absl::Time now, v1::EncodeResponse& response) {
  while (FrontIsReady() && response.data().empty() && response.replies_size() < kMaxReplies) {
    Batch& batch = *batches_.front();
    if (!batch.Respond(engine.options().name, response)) return;
    if (batch.status().ok()) {
      metrics.ObserveTotal(engine, now - batch.admitted);
    } else {
      metrics.CountError(DetailsOf(batch.status()).cause);
      LogFailure(who, batch.operation, batch.status());
    }
    if (batch.trace != nullptr) {
      // A reference outlasts its reply, and its spans must not.
      std::exchange(batch.trace, nullptr)->Answer(batch.status());
      batch.meter = nullptr;
    }
    bytes_ -= batch.reserved;
    batches_.pop_front();
  }
}

void ReplyQueue::Clear() {
  for (const auto& batch : batches_) {
    if (batch->work() != nullptr) batch->work()->Cancel();
  }
  batches_.clear();
  bytes_ = 0;
}

}  // namespace ketstream::server
