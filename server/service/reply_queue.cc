#include "server/service/reply_queue.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"

namespace ketstream::server {
namespace {

// Even with long errors, these and a chunk stay far below 4 MiB.
constexpr int kMaxReplies = 256;

uint64_t Reserved(const Batch& batch) { return batch.need.host + batch.need.device; }

}  // namespace

void ReplyQueue::Push(std::shared_ptr<Batch> batch) {
  bytes_ += Reserved(*batch);
  batches_.push_back(std::move(batch));
}

void ReplyQueue::TakeResponse(const Engine& engine, Metrics& metrics,
                              v1::EncodeResponse& response) {
  while (HasResponse() && response.data().empty() && response.replies_size() < kMaxReplies) {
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
