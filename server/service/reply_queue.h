// A stream's unanswered batches, in order, and the responses that answer them.
#pragma once

#include <deque>
#include <memory>

#include "server/service/batch.h"

namespace ketstream::server {

// Not thread-safe.
class ReplyQueue {
 public:
  void Push(std::shared_ptr<Batch> batch);

  bool empty() const { return batches_.empty(); }
  Batch& front() const { return *batches_.front(); }
  Batch& back() const { return *batches_.back(); }
  size_t size() const { return batches_.size(); }
  // The memory that the batches reserve.
  uint64_t bytes() const { return bytes_; }

  // Whether a response should go now.
  bool HasResponse() const { return FrontIsReady() && !WaitsForMore(); }

  // Fills an empty `response` with all that can go in one message.
  void TakeResponse(const Engine& engine, Metrics& metrics, v1::EncodeResponse& response);

  // Cancels the batches, and forgets them.
  void Clear();

 private:
  bool FrontIsReady() const { return !batches_.empty() && batches_.front()->HasResponse(); }
  bool WaitsForMore() const;

  std::deque<std::shared_ptr<Batch>> batches_;
  uint64_t bytes_ = 0;
};

}  // namespace ketstream::server
