#include "server/service/reply_queue.h"

#include <spdlog/spdlog.h>

#include <format>

#include "absl/time/clock.h"
#include "server/service/wire.h"

namespace ketstream::server {
namespace {

// Even with long errors, these and a chunk stay far below 4 MiB.
constexpr int kMaxReplies = 256;

uint64_t Reserved(const Batch& batch) { return batch.need.host + batch.need.device; }

void StartReply(const Engine& engine, Metrics& metrics, Batch& batch, v1::Reply& reply) {
  reply.set_batch_id(batch.id);
  reply.set_device(engine.options().name);
  if (batch.status.ok()) {
    reply.set_inline_bytes(batch.bytes_to_send);
    return;
  }
  batch.bytes_to_send = 0;
  v1::Error& error = *reply.mutable_error() = ErrorOf(batch.status);
  error.set_message(std::format("batch {}: {}", batch.id, error.message()));
  metrics.CountError(DetailsOf(batch.status).cause);
  spdlog::debug("{}", error.message());
}

}  // namespace

void ReplyQueue::Push(std::shared_ptr<Batch> batch) {
  bytes_ += Reserved(*batch);
  batches_.push_back(std::move(batch));
}

void ReplyQueue::TakeResponse(const Engine& engine, Metrics& metrics,
                              v1::EncodeResponse& response) {
  while (HasResponse() && response.data().empty() && response.replies_size() < kMaxReplies) {
    Batch& batch = *batches_.front();
    if (batch.bytes_sent == 0) StartReply(engine, metrics, batch, *response.add_replies());
    if (batch.bytes_to_send > 0) response.set_data(batch.NextChunk());
    if (batch.bytes_sent < batch.bytes_to_send) return;
    if (batch.status.ok()) metrics.ObserveTotal(engine, absl::Now() - batch.admitted);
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
