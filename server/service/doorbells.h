// The open doorbells, and the one thread that reads them.
#pragma once

#include <thread>

#include "absl/container/flat_hash_map.h"
#include "server/service/doorbell.h"

namespace ketstream::server {

// Thread-safe.
class Doorbells {
 public:
  static absl::StatusOr<std::unique_ptr<Doorbells>> Create(Streams& streams, Metrics& metrics);
  // Cancels those that are still open, and waits until they have ended.
  ~Doorbells();

  // Returns the client's end of the socket. The doorbell ends when that is closed.
  absl::StatusOr<Descriptor> Open(const std::string& workspace_id, Caller caller);

 private:
  Doorbells(Streams& streams, Metrics& metrics) : streams_(streams), metrics_(metrics) {}

  void Serve();
  std::shared_ptr<Doorbell> Find(uint64_t key);
  void Forget(uint64_t key);
  bool IsEmpty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return open_.empty(); }

  Streams& streams_;
  Metrics& metrics_;
  Descriptor epoll_;
  Descriptor stop_;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Doorbell>> open_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_key_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread thread_;
};

}  // namespace ketstream::server
