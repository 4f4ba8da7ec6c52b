// One Gram call, which the caller's own thread drives, and which no step waits on past a deadline.
#pragma once

#include <grpcpp/completion_queue.h>

#include "client/cpp/src/definition.h"
#include "client/cpp/src/endpoint.h"

namespace ketstream::client {

class GramLink {
 public:
  // After `expiry` the call is no longer up.
  GramLink(std::shared_ptr<const Endpoint> endpoint, absl::Time expiry);
  // Cancels the call, unless it is `answered`.
  ~GramLink();

  // Both fail only if the deadline passes. If the call has ended, Read gives false.
  absl::Status Write(const v1::GramRequest& request, absl::Time deadline);
  absl::StatusOr<bool> Read(v1::GramResponse& response, absl::Time deadline);

  // How the call ended, once Read has given false.
  absl::Status Finish();

  // For a call with no batch unanswered.
  bool IsUp();

  // Its user keeps these. `kept` holds from when a stream ends until the next reply.
  bool answered = false;
  bool kept = false;
  SentCircuits circuits;

 private:
  struct Operation {
    bool pending = false;
    bool ok = true;
  };

  bool Await(const Operation& operation, absl::Time deadline);
  const grpc::Status& AwaitStatus();
  absl::Status TimedOut() const;

  const std::shared_ptr<const Endpoint> endpoint_;
  const absl::Time expiry_;
  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::GramRequest, v1::GramResponse>> call_;
  Operation write_;
  // A read is always outstanding, so the end of an idle call shows.
  Operation read_;
  v1::GramResponse response_;
  Operation finish_;
  std::optional<grpc::Status> status_;
};

}  // namespace ketstream::client
