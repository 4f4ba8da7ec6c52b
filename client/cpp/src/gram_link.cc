#include "client/cpp/src/gram_link.h"

namespace ketstream::client {

GramLink::GramLink(std::shared_ptr<const Endpoint> endpoint, absl::Time expiry)
    : endpoint_(std::move(endpoint)), expiry_(expiry), write_{true}, read_{true} {
  call_ = endpoint_->stub()->AsyncGram(endpoint_->Authorised(context_), &queue_, &write_);
  call_->Read(&response_, &read_);
}

GramLink::~GramLink() {
  if (answered && !status_ && !write_.pending && write_.ok) {
    // The server ends the call as soon as it sees the half-close.
    write_.pending = true;
    call_->WritesDone(&write_);
    Await(read_, absl::Now() + absl::Milliseconds(100));
  }
  context_.TryCancel();
  Await(read_, absl::InfiniteFuture());
  Await(write_, absl::InfiniteFuture());
  if (!status_) AwaitStatus();
}

bool GramLink::Await(const Operation& operation, absl::Time deadline) {
  const auto limit = absl::ToChronoTime(std::max(deadline, absl::UnixEpoch()));
  while (operation.pending) {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, limit) != grpc::CompletionQueue::GOT_EVENT) return false;
    *static_cast<Operation*>(tag) = {false, ok};
  }
  return true;
}

absl::Status GramLink::TimedOut() const {
  return absl::DeadlineExceededError(endpoint_->address() + ": the matrix wasn't done in time");
}

absl::Status GramLink::Write(const v1::GramRequest& request, absl::Time deadline) {
  if (!Await(write_, deadline)) return TimedOut();
  // After a failure, the next read learns why.
  write_.pending = write_.ok;
  if (write_.ok) call_->Write(request, &write_);
  return absl::OkStatus();
}

absl::StatusOr<bool> GramLink::Read(v1::GramResponse& response, absl::Time deadline) {
  // Tiles that keep coming would otherwise never let the deadline show.
  if (!Await(read_, deadline) || absl::Now() >= deadline) return TimedOut();
  if (!read_.ok) return false;
  response = std::exchange(response_, {});
  read_.pending = true;
  call_->Read(&response_, &read_);
  return true;
}

const grpc::Status& GramLink::AwaitStatus() {
  grpc::Status& status = status_.emplace();
  finish_.pending = true;
  call_->Finish(&status, &finish_);
  Await(finish_, absl::InfiniteFuture());
  return status;
}

absl::Status GramLink::Finish() { return endpoint_->Outcome(AwaitStatus(), context_); }

bool GramLink::IsUp() { return absl::Now() < expiry_ && !Await(read_, absl::InfinitePast()); }

}  // namespace ketstream::client
