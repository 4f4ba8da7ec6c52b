#include "server/service/doorbells.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/log/check.h"
#include "absl/memory/memory.h"
#include "common/spin.h"

namespace ketstream::server {
namespace {

// No doorbell has this key.
constexpr uint64_t kStopKey = 0;

}  // namespace

absl::StatusOr<std::unique_ptr<Doorbells>> Doorbells::Create(Streams& streams, Metrics& metrics) {
  auto doorbells = absl::WrapUnique(new Doorbells(streams, metrics));
  doorbells->epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  doorbells->stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  epoll_event stop = {.events = EPOLLIN, .data = {.u64 = kStopKey}};
  if (epoll_ctl(doorbells->epoll_.get(), EPOLL_CTL_ADD, doorbells->stop_.get(), &stop) != 0) {
    return absl::ErrnoToStatus(errno, "epoll");
  }
  doorbells->thread_ = std::jthread(&Doorbells::Serve, doorbells.get());
  return doorbells;
}

Doorbells::~Doorbells() {
  if (!thread_.joinable()) return;
  absl::ReleasableMutexLock lock(mutex_);
  std::vector<std::shared_ptr<Doorbell>> remaining;
  remaining.reserve(open_.size());
  for (const auto& [key, doorbell] : open_) remaining.push_back(doorbell);
  lock.Release();
  for (const auto& doorbell : remaining) doorbell->Cancel();
  const absl::MutexLock ended(mutex_, absl::Condition(this, &Doorbells::IsEmpty));
  PCHECK(eventfd_write(stop_.get(), 1) == 0);
}

absl::StatusOr<Descriptor> Doorbells::Open(const std::string& workspace_id, Caller caller) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return Error(Cause::kTooManyCalls, absl::ErrnoToStatus(errno, "socketpair").message());
  }
  Descriptor theirs(ends[1]);
  absl::ReleasableMutexLock lock(mutex_);
  const uint64_t key = ++last_key_;
  const auto on_end = [this, key](const absl::Status& status) {
    if (!status.ok()) metrics_.CountError(DetailsOf(status).cause);
    Forget(key);
  };
  const auto doorbell = open_[key] = std::make_shared<Doorbell>(
      Descriptor(ends[0]), Doorbell::Options{workspace_id, epoll_.get(), key, on_end});
  lock.Release();
  if (absl::Status status = doorbell->Start(streams_, std::move(caller)); !status.ok()) {
    Forget(key);
    return status;
  }
  metrics_.CountCall(CallKind::kDoorbell);
  return theirs;
}

std::shared_ptr<Doorbell> Doorbells::Find(uint64_t key) {
  const absl::MutexLock lock(mutex_);
  const auto found = open_.find(key);
  return found == open_.end() ? nullptr : found->second;
}

void Doorbells::Forget(uint64_t key) {
  const absl::MutexLock lock(mutex_);
  open_.erase(key);
}

void Doorbells::Serve() {
  // Longer than the gap between a busy Python client's batches, whose packets then wake nobody.
  constexpr std::chrono::microseconds kSpin(400);
  std::array<epoll_event, 64> events = {};
  std::vector<char> packet(kMaxPacketBytes);
  int count = 0;
  const auto wait = [&](int timeout) {
    count = static_cast<int>(
        TEMP_FAILURE_RETRY(epoll_wait(epoll_.get(), events.data(), events.size(), timeout)));
    PCHECK(count >= 0);
    return count > 0;
  };
  while (SpinUntil([&] { return wait(0); }, kSpin) || wait(-1)) {
    for (const epoll_event& event : std::span(events).first(count)) {
      if (event.data.u64 == kStopKey) return;
      if (const auto doorbell = Find(event.data.u64)) doorbell->OnEvents(event.events, packet);
    }
  }
}

}  // namespace ketstream::server
