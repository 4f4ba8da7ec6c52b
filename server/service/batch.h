// A batch as its stream sees it.
#pragma once

#include <memory>
#include <string_view>

#include "kernels/encodings.h"
#include "ketstream/v1/encoder.pb.h"
#include "server/engine/engine.h"
#include "server/telemetry/metrics.h"

namespace ketstream::server {

// It is attached to its memory, takes its rows, and is submitted to an engine once or more.
class Batch : public Job, public std::enable_shared_from_this<Batch> {
 public:
  virtual ~Batch() = default;

  virtual void Attach(MemoryPool::Lease lease) = 0;

  // Copies the next chunk of inline rows, which may not go beyond their end.
  absl::Status Append(const absl::Cord& chunk);

  // Called when the engine has run the job, before Finish.
  virtual void Count(const Engine& engine, Metrics& metrics) = 0;

  // The rest are called under the stream's mutex.
  virtual void Finish() { settled = true; }
  // Returns whether the job has been set up to be submitted again.
  virtual bool Resume() { return false; }
  virtual bool HasResponse() const { return settled; }
  // Adds the next part of its replies to `response`, and returns whether that was the last.
  virtual bool Respond(std::string_view device, v1::EncodeResponse& response) = 0;

  uint64_t id;
  absl::Time admitted;
  Bytes need;
  // Later batches depend on it, and its memory outlasts its reply.
  bool is_reference = false;
  // Its reply has no states to hold, and the client lets it wait for the next batch's.
  bool reply_may_wait = false;
  // Of the inline rows.
  uint64_t bytes_expected = 0;
  uint64_t bytes_received = 0;
  // Whether the status is final.
  bool settled = false;

 protected:
  explicit Batch(const v1::Batch& header);

  v1::Reply& AddReply(std::string_view device, v1::EncodeResponse& response) const;
  // The same, with the batch's error if it has one.
  v1::Reply& AddLastReply(std::string_view device, v1::EncodeResponse& response) const;

 private:
  // Sees the rows after each chunk.
  virtual absl::Status Inspect() { return absl::OkStatus(); }
};

}  // namespace ketstream::server
