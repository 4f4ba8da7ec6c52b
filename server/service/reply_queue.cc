#include "server/service/reply_queue.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/time/clock.h"

namespace ketstream::server {
namespace {

// Even with long errors, so many fit a doorbell's packet.
constexpr int kMaxReplies = 64;
// Beside the time of a slower batch, a message of its own costs little.
constexpr absl::Duration kQuickBatch = absl::Milliseconds(5);

uint64_t Reserved(const Batch& batch) { return batch.need.host + batch.need.device; }

}  // namespace

void ReplyQueue::Push(std::shared_ptr<Batch> batch) {
  bytes_ += Reserved(*batch);
  batches_.push_back(std::move(batch));
}

bool ReplyQueue::WaitsForMore() const {
  // A batch that has failed may still hold memory that the next one needs.
  const auto end = std::ranges::find_if_not(batches_, [](const auto& batch) {
    return batch->settled && batch->status.ok() && batch->reply_may_wait;
  });
  return end != batches_.end() && end != batches_.begin() && !(*end)->settled &&
         absl::Now() - front().admitted < kQuickBatch;
}

void ReplyQueue::TakeResponse(const Engine& engine, Metrics& metrics,
                              v1::EncodeResponse& response) {
  while (FrontIsReady() && response.data().empty() && response.replies_size() < kMaxReplies) {
    Batch& batch = *batches_.front();
    if (!batch.Respond(engine.options().name, response)) return;
    if (batch.status.ok()) {
      metrics.ObserveTotal(engine, absl::Now() - batch.admitted);
    } else {
      metrics.CountError(DetailsOf(batch.status).cause);
      spdlog::debug("batch {}: {}", batch.id, batch.status.message());
    }
    bytes_ -= Reserved(batch);
    batches_.pop_front();
  }
}

void ReplyQueue::Clear() {
  for (const auto& batch : batches_) batch->cancelled = true;
  batches_.clear();
  bytes_ = 0;
}

}  // namespace ketstream::server
