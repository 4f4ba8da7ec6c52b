// A stream's unanswered batches, in order, and the responses that answer them.
#pragma once

#include <deque>
#include <memory>

#include "server/service/batch.h"
#include "server/service/limits.h"
#include "server/telemetry/failure_log.h"
#include "server/telemetry/metrics.h"

namespace ketstream::server {

// Not thread-safe.
class ReplyQueue {
 public:
  void Push(std::shared_ptr<Batch> batch) { batches_.push_back(std::move(batch)); }
  // Counts a batch's grant towards the stream's limit.
  void Charge(Batch& batch, uint64_t bytes);

  bool empty() const { return batches_.empty(); }
  Batch& front() const { return *batches_.front(); }
  // Null if the work's batch has been cleared.
  Batch* Find(const Work& work) const;

  // Whether the stream may take another batch.
  bool HasRoom(const Limits& limits) const;

  // When a response should go: in the past or the future if one is ready, and otherwise never.
  absl::Time ResponseTime() const;

  // Fills an empty `response` with all that can go in one message.
  void TakeResponse(const Engine& engine, Metrics& metrics, const Who& who, absl::Time now,
                    v1::EncodeResponse& response);

  // Cancels the batches, and forgets them.
  void Clear();

 private:
  bool FrontIsReady() const { return !batches_.empty() && batches_.front()->HasResponse(); }

  std::deque<std::shared_ptr<Batch>> batches_;
  uint64_t bytes_ = 0;
};

}  // namespace ketstream::server
