// What a Client's streams share.
#pragma once

#include <map>

#include "client/cpp/src/heap.h"
#include "client/cpp/src/workspace.h"
#include "common/thread_pool.h"

namespace ketstream::client {

// Thread-safe.
class Session {
 public:
  Session(std::shared_ptr<const Endpoint> endpoint, v1::DescribeResponse description);

  const Endpoint& endpoint() const { return *endpoint_; }
  const v1::DescribeResponse& description() const { return description_; }
  const std::shared_ptr<Heap>& heap() const { return heap_; }
  ThreadPool& copiers() { return copiers_; }

  // After this long a call is replaced, so that a new replica gets its share.
  absl::Duration max_call_age() const;

  // Whether the options ask for host regions on this address.
  bool wants_host_regions() const;

  // The workspace for such a stream, or null if it needs none. Workspaces are kept, because
  // pinning memory is slow.
  absl::StatusOr<std::shared_ptr<Workspace>> WorkspaceFor(const StreamOptions& options);

 private:
  absl::StatusOr<std::shared_ptr<Workspace>> OpenOnGpu(int ordinal) const;

  const std::shared_ptr<const Endpoint> endpoint_;
  const v1::DescribeResponse description_;
  const std::shared_ptr<Heap> heap_ = std::make_shared<Heap>();
  ThreadPool copiers_;
  absl::Mutex mutex_;
  std::map<std::pair<std::optional<int>, std::string>, std::shared_ptr<Workspace>> workspaces_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::client
