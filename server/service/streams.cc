#include "server/service/streams.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"

namespace ketstream::server {

Streams::Streams(StreamContext context)
    : context_(std::move(context)), watcher_(&Streams::Watch, this) {
  context_.admission.set_make_room(std::bind_front(&Streams::MakeRoomFor, this));
}

Streams::~Streams() {
  const absl::MutexLock lock(mutex_, absl::Condition(this, &Streams::IsEmpty));
  stopping_ = true;
}

absl::StatusOr<std::shared_ptr<BatchStream>> Streams::Open(Transport& transport, Caller caller) {
  ABSL_ASSIGN_OR_RETURN(auto share, context_.admission.StartStream(caller));
  const absl::MutexLock lock(mutex_);
  if (draining_) return ShuttingDown();
  const auto entry = open_.emplace(open_.end());
  std::shared_ptr<BatchStream> stream(
      new BatchStream(context_, transport, std::move(caller), std::move(share)),
      [this, entry](BatchStream* ended) {
        delete ended;
        const absl::MutexLock erasing(mutex_);
        open_.erase(entry);
      });
  *entry = stream;
  return stream;
}

void Streams::Drain(absl::Time deadline) {
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
  }
  for (const auto& stream : Snapshot()) stream->Drain();
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithDeadline(absl::Condition(this, &Streams::IsEmpty), deadline);
}

std::vector<std::shared_ptr<BatchStream>> Streams::Snapshot() {
  std::vector<std::shared_ptr<BatchStream>> streams;
  const absl::MutexLock lock(mutex_);
  for (const auto& each : open_) {
    if (auto stream = each.lock()) streams.push_back(std::move(stream));
  }
  return streams;
}

bool Streams::MakeRoomFor(const std::string& user) {
  const std::vector<std::shared_ptr<BatchStream>> streams = Snapshot();
  absl::flat_hash_map<std::string_view, int> counts;
  BatchStream* newest = nullptr;
  int most = 0;
  for (const auto& stream : streams) {
    if (!stream->holds_a_stream()) continue;
    if (const int count = ++counts[stream->user_name()]; count > most) {
      most = count;
      newest = stream.get();
    }
  }
  return most >= counts[user] + 2 && newest->Yield();
}

void Streams::Watch() {
  const absl::Duration period =
      std::clamp(context_.limits.stall_timeout / 4, absl::Milliseconds(10), absl::Seconds(1));
  while (true) {
    {
      const absl::MutexLock lock(mutex_);
      if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), period)) return;
    }
    // First, so that a removed token's streams end a whole period before its workspaces do.
    context_.workspaces.CloseRefused();
    for (const auto& stream : Snapshot()) {
      stream->EndIfStalled();
      stream->EndIfRefused();
      stream->BeatIfSilent();
    }
  }
}

}  // namespace ketstream::server
