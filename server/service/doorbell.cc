#include "server/service/doorbell.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <format>

#include "absl/log/check.h"
#include "server/wire/conversions.h"

namespace ketstream::server {
namespace {

constexpr uint32_t kGone = EPOLLRDHUP | EPOLLHUP | EPOLLERR;
// A busy client's packets are read without a poll for each. Then other clients get their turns.
constexpr int kPacketsInTurn = 8;

// A socket that is closed with packets unread gives its peer an error ahead of the last replies.
void DiscardAndClose(const Descriptor* socket) {
  shutdown(socket->get(), SHUT_RD);
  while (recv(socket->get(), nullptr, 0, MSG_DONTWAIT | MSG_TRUNC) > 0) {
  }
  delete socket;
}

// `size` is the whole packet's, of which `packet` may hold only the start.
absl::Status ParsePacket(std::span<const char> packet, size_t size, v1::EncodeRequest& request) {
  if (size > packet.size()) {
    return Error({.cause = Cause::kTooLarge, .bytes_needed = size, .bytes_limit = packet.size()},
                 std::format("a packet has {} bytes, and the limit is {}", size, packet.size()));
  }
  if (!request.ParseFromString({packet.data(), size})) {
    return Error(Cause::kBadFraming, "a packet is not a valid request");
  }
  const auto placed = [](const v1::Batch& each) { return each.has_input() && each.has_output(); };
  if (request.has_route() || !request.data().empty() ||
      !std::ranges::all_of(request.batches(), placed)) {
    return Error(Cause::kBadFraming,
                 "a doorbell takes no route and no data, and only batches with an input and an "
                 "output place");
  }
  return absl::OkStatus();
}

}  // namespace

Doorbell::Doorbell(Descriptor socket, Options options)
    : socket_(new Descriptor(std::move(socket)), DiscardAndClose), options_(std::move(options)) {}

absl::Status Doorbell::Start(Streams& streams, Caller caller) {
  caller.held = socket_;
  absl::ReleasableMutexLock lock(mutex_);
  epoll_event event = {.events = watched_ = EPOLLRDHUP, .data = {.u64 = options_.key}};
  if (epoll_ctl(options_.epoll, EPOLL_CTL_ADD, socket_->get(), &event) != 0) {
    return Error(Cause::kTooManyCalls, absl::ErrnoToStatus(errno, "epoll_ctl").message());
  }
  ABSL_ASSIGN_OR_RETURN(auto stream, streams.Open(*this, std::move(caller)));
  stream_ = stream;
  lock.Release();
  stream->Start();
  return absl::OkStatus();
}

void Doorbell::OnEvents(uint32_t events, std::span<char> packet) {
  absl::ReleasableMutexLock lock(mutex_);
  const std::shared_ptr<BatchStream> stream = stream_;
  lock.Release();
  if (stream == nullptr) return;
  if ((events & kGone) != 0) return Cancel();
  if ((events & EPOLLOUT) != 0) FinishWrite(*stream);
  if ((events & EPOLLIN) == 0) return;
  for (int taken = 0; taken < kPacketsInTurn && TakePacket(*stream, packet);) ++taken;
}

void Doorbell::Cancel() {
  absl::ReleasableMutexLock lock(mutex_);
  const std::shared_ptr<BatchStream> stream = stream_;
  const bool was_writing = std::exchange(writing_, false);
  lock.Release();
  if (stream == nullptr) return;
  stream->OnCancel();
  if (was_writing) stream->OnWrite(false);
}

bool Doorbell::TakePacket(BatchStream& stream, std::span<char> packet) {
  absl::ReleasableMutexLock lock(mutex_);
  // The watch stays on between reads, since the next read usually starts before a packet comes.
  if (request_ == nullptr) {
    Watch(EPOLLIN, false);
    return false;
  }
  const ssize_t size = recv(socket_->get(), packet.data(), packet.size(), MSG_DONTWAIT | MSG_TRUNC);
  if (size < 0 && errno == EAGAIN) return false;
  v1::EncodeRequest& request = *std::exchange(request_, nullptr);
  lock.Release();
  // An empty packet can't be told from the socket's end.
  if (size <= 0) {
    Cancel();
    return false;
  }
  if (absl::Status status = ParsePacket(packet, size, request); !status.ok()) {
    stream.OnBadRead(std::move(status));
    return false;
  }
  request.mutable_route()->set_workspace_id(options_.workspace_id);
  stream.OnRead(true);
  return true;
}

void Doorbell::Read(v1::EncodeRequest& request) {
  const absl::MutexLock lock(mutex_);
  request_ = &request;
  Watch(EPOLLIN, true);
}

int Doorbell::Send() {
  const bool sent =
      send(socket_->get(), unsent_.data(), unsent_.size(), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
  return sent ? 0 : errno;
}

bool Doorbell::Write(const v1::EncodeResponse& response) {
  const absl::MutexLock lock(mutex_);
  CHECK(response.SerializeToString(&unsent_));
  if (Send() == 0) return true;
  // The socket is full or broken. Either way an event will follow.
  writing_ = true;
  Watch(EPOLLOUT, true);
  return false;
}

void Doorbell::FinishWrite(BatchStream& stream) {
  absl::ReleasableMutexLock lock(mutex_);
  if (!writing_) return;
  const int error = Send();
  if (error == EAGAIN) return;
  writing_ = false;
  Watch(EPOLLOUT, false);
  lock.Release();
  stream.OnWrite(error == 0);
}

void Doorbell::Abort() {
  // The polling thread then sees what it sees when a client hangs up.
  shutdown(socket_->get(), SHUT_RD);
}

void Doorbell::End(const absl::Status& status) {
  // `on_end` drops the last other reference.
  const std::shared_ptr<Doorbell> self = shared_from_this();
  v1::EncodeResponse last;
  *last.mutable_end() = status.ok() ? v1::Error() : ErrorOf(status);
  absl::ReleasableMutexLock lock(mutex_);
  CHECK(last.SerializeToString(&unsent_));
  Send();  // A client that has gone, or reads nothing, goes without.
  PCHECK(epoll_ctl(options_.epoll, EPOLL_CTL_DEL, socket_->get(), nullptr) == 0);
  stream_.reset();
  request_ = nullptr;
  lock.Release();
  options_.on_end(status);
}

void Doorbell::Watch(uint32_t events, bool wanted) {
  const uint32_t all = wanted ? watched_ | events : watched_ & ~events;
  if (stream_ == nullptr || std::exchange(watched_, all) == all) return;
  epoll_event event = {.events = all, .data = {.u64 = options_.key}};
  PCHECK(epoll_ctl(options_.epoll, EPOLL_CTL_MOD, socket_->get(), &event) == 0);
}

}  // namespace ketstream::server
