// A batch as its stream sees it: its work, and the replies that it is owed.
#pragma once

#include <memory>
#include <string_view>

#include "ketstream/v1/encoder.pb.h"
#include "server/runtime/submission.h"
#include "server/telemetry/traces.h"

namespace ketstream::server {

// Once it is in a reply queue, it is under its stream's mutex.
class Batch {
 public:
  // One that was refused has the reason in place of its work.
  Batch(const v1::Batch& header, absl::StatusOr<std::shared_ptr<Work>> work);

  uint64_t id() const { return id_; }
  // Null once the batch has failed.
  const std::shared_ptr<Work>& work() const { return work_; }
  const absl::Status& status() const { return status_; }
  // Whether the status is final.
  bool settled() const { return settled_; }
  // Later batches depend on it, and its memory outlasts its reply.
  bool is_reference() const { return is_reference_; }
  // Its reply has no states to hold, and the client lets it wait for the next batch's.
  bool reply_may_wait() const { return reply_may_wait_; }

  // Not while the engine has its work.
  void Fail(absl::Status status);
  void EndPart(Output output);
  // Returns whether the next part should be submitted now.
  bool Resume();

  bool HasResponse() const { return settled_ || !outputs_.empty(); }
  // Adds the next piece of its replies to `response`, and returns whether that was the last.
  bool Respond(std::string_view device, v1::EncodeResponse& response);

  // The name of its operation, which is empty for an unknown role, and what counts its steps.
  std::string_view operation;
  std::shared_ptr<StepMeter> meter;
  // Null unless the batch is traced. It is then the meter too.
  std::shared_ptr<BatchTrace> trace;
  absl::Time admitted;
  Ticket ticket = 0;
  // The bytes of its grant.
  uint64_t reserved = 0;

 private:
  v1::Reply& AddReply(std::string_view device, v1::EncodeResponse& response) const;

  const uint64_t id_;
  const bool is_reference_;
  const bool reply_may_wait_;
  std::shared_ptr<Work> work_;
  absl::Status status_;
  bool settled_ = false;
  // From the end of a part until the next is submitted.
  bool paused_ = false;
  absl::InlinedVector<Output, 1> outputs_;
  // Of the first of them.
  uint64_t bytes_sent_ = 0;
};

}  // namespace ketstream::server
