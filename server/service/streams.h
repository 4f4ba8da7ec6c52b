// The open streams: their share of the limit, their watch for stalls and tokens, and their
// draining.
#pragma once

#include <list>
#include <thread>

#include "server/service/batch_stream.h"

namespace ketstream::server {

// Thread-safe.
class Streams {
 public:
  explicit Streams(StreamContext context);
  // Waits until no stream is left.
  ~Streams();

  // The caller starts the stream.
  absl::StatusOr<std::shared_ptr<BatchStream>> Open(Transport& transport, Caller caller);

  // Opens no more, drains the open ones, and waits for them until `deadline`.
  void Drain(absl::Time deadline);

 private:
  std::vector<std::shared_ptr<BatchStream>> Snapshot();
  // Ends the newest stream of the user who has the most, if that leaves no fewer than `user` gets.
  bool MakeRoomFor(const std::string& user);
  void Watch();
  bool IsEmpty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return open_.empty(); }

  const StreamContext context_;
  absl::Mutex mutex_;
  std::list<std::weak_ptr<BatchStream>> open_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread watcher_;
};

}  // namespace ketstream::server
