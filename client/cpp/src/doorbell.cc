#include "client/cpp/src/doorbell.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>

#include "client/cpp/src/headers.h"
#include "common/spin.h"

namespace ketstream::client {
namespace {

// So many replies fit the socket's buffer, so a caller that pauses never stalls the server.
constexpr size_t kMaxSent = 128;
// A socket has no keepalive pings. After this much silence, the server is asked whether it lives.
constexpr absl::Duration kSilence = absl::Seconds(10);

}  // namespace

Doorbell::Doorbell(std::shared_ptr<const Endpoint> endpoint, Descriptor socket,
                   size_t max_packet_bytes)
    : endpoint_(std::move(endpoint)),
      socket_(std::move(socket)),
      packet_(max_packet_bytes),
      end_(absl::UnavailableError(endpoint_->address() + ": the server has gone")) {}

Doorbell::~Doorbell() { End(absl::CancelledError(), true); }

void Doorbell::Send(const std::shared_ptr<Pending>& batch) {
  unanswered_.push_back(batch);
  if (ended_) return End(end_, false);
  while (sent_ >= kMaxSent && Receive()) {
  }
  Flush();
}

void Doorbell::Flush() {
  v1::EncodeRequest request;
  while (sent_ < std::min(unanswered_.size(), kMaxSent)) {
    const Pending& batch = *unanswered_[sent_];
    request.Clear();
    const auto ring = [&](v1::Definition piece) {
      *request.mutable_definition() = std::move(piece);
      return Ring(request);
    };
    if (!circuits_.Complete(batch.circuit.get(), ring)) return;
    request.clear_definition();
    *request.add_batches() = batch.header;
    request.set_then_idle(batch.last);
    if (!Ring(request)) return;
    ++sent_;
  }
}

bool Doorbell::Ring(const v1::EncodeRequest& request) {
  const std::string packet = request.SerializeAsString();
  // Any other error is the socket's end, which reading it will show.
  if (send(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
      errno == EAGAIN) {
    return false;
  }
  idle_ = request.then_idle();
  return true;
}

bool Doorbell::Wait(const Pending& batch, absl::Time deadline) {
  while (!batch.done) {
    // Most replies come sooner than a thread falls asleep and wakes.
    if (!SpinUntil([&] { return Receive() || ended_; }, std::chrono::microseconds(400)) &&
        !Await(deadline)) {
      return false;
    }
    Flush();
  }
  return true;
}

bool Doorbell::Await(absl::Time deadline) {
  while (true) {
    const absl::Duration left = std::clamp(deadline - absl::Now(), absl::ZeroDuration(), kSilence);
    const bool blocked = sent_ < std::min(unanswered_.size(), kMaxSent);
    pollfd polled = {socket_.get(), static_cast<int16_t>(blocked ? POLLIN | POLLOUT : POLLIN), 0};
    const timespec timeout = absl::ToTimespec(left);
    if (ppoll(&polled, 1, &timeout, nullptr) != 0) return true;
    if (left < kSilence) return false;
    const absl::Status alive =
        endpoint_->Describe(std::min(deadline, absl::Now() + kSilence)).status();
    if (IsUnreached(alive) && !IsOverload(alive) && absl::Now() < deadline) {
      End(absl::UnavailableError(alive.message()), true);
      return true;
    }
  }
}

bool Doorbell::Receive() {
  if (ended_) return false;
  const ssize_t size = recv(socket_.get(), packet_.data(), packet_.size(), MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return false;
  // The server closes its end only when it is done with the slots.
  if (size <= 0) {
    End(end_, false);
    return false;
  }
  v1::EncodeResponse response;
  if (!response.ParseFromString({packet_.data(), static_cast<size_t>(size)}) || !Take(response)) {
    End(Garbled(), true);
  }
  return true;
}

bool Doorbell::Take(const v1::EncodeResponse& response) {
  for (const v1::Reply& reply : response.replies()) {
    if (sent_ == 0 || reply.batch_id() != unanswered_.front()->header.id()) return false;
    if (reply.has_error()) unanswered_.front()->status = InWorkspace(StatusOf(reply.error()));
    unanswered_.front()->done = true;
    unanswered_.pop_front();
    --sent_;
    kept_ = false;
  }
  if (response.has_end()) end_ = InWorkspace(StatusOf(response.end()));
  return true;
}

void Doorbell::End(const absl::Status& status, bool slots_in_use) {
  // Closing it wouldn't do, since a forked child may hold the socket too.
  if (!std::exchange(ended_, true)) shutdown(socket_.get(), SHUT_RDWR);
  end_ = status;
  sent_ = 0;
  for (const auto& batch : std::exchange(unanswered_, {})) {
    batch->unheard = kept_ && IsRefusal(status);
    batch->Fail(status.ok() ? StreamEnded() : status, slots_in_use);
  }
}

bool Doorbell::IsUp() {
  while (idle_ && Receive()) {
  }
  return !ended_;
}

bool Doorbell::GoIdle() {
  v1::EncodeRequest request;
  request.set_then_idle(true);
  return kept_ = unanswered_.empty() && !ended_ && (idle_ || Ring(request));
}

bool Doorbell::Close(absl::Time deadline) {
  // The server then drops the batches that it hasn't started.
  shutdown(socket_.get(), SHUT_WR);
  unanswered_.resize(sent_);
  while (!unanswered_.empty() && (Receive() || ended_ || Await(deadline))) {
  }
  return unanswered_.empty();
}

}  // namespace ketstream::client
