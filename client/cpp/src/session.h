// What a Client's streams share.
#pragma once

#include <map>
#include <thread>

#include "client/cpp/src/headers.h"
#include "client/cpp/src/idle_pool.h"
#include "client/cpp/src/link.h"
#include "common/thread_pool.h"

namespace ketstream::client {

// What batches are cut to: the most rows, and the least memory that an engine gives one batch.
struct BatchLimits {
  uint64_t rows = 0;
  uint64_t host_bytes = 0;
  uint64_t bytes = 0;

  bool operator==(const BatchLimits&) const = default;
};

// Thread-safe.
class Session {
 public:
  Session(std::shared_ptr<const Endpoint> endpoint, v1::DescribeResponse description);
  ~Session();

  const std::shared_ptr<const Endpoint>& endpoint() const { return endpoint_; }
  const std::shared_ptr<Heap>& heap() const { return heap_; }
  ThreadPool& copiers() { return copiers_; }
  IdlePool& idle_links() { return idle_links_; }

  std::shared_ptr<const v1::DescribeResponse> description() const;
  BatchLimits batch_limits() const;
  // The most rows of this size that a proxy lets through in one call.
  size_t RowsInCall(const Operation& operation, uint64_t row_bytes) const;
  bool keeps_calls() const { return description()->limits().max_idle_calls() > 0; }

  // Asks for the description again, and keeps the old one if the server doesn't answer.
  void Refresh(absl::Time deadline);
  // The same, but only if the server has been away.
  void RefreshIfInterrupted(absl::Time deadline);

  // Fails with the cause "old_server" if the server lacks an operation, even when it is asked
  // again.
  absl::Status Require(std::string_view operation, absl::Time deadline);

  // Runs `attempt` again if it was refused as too large, and the server's limits have changed.
  template <typename Attempt>
  auto OnCurrentServer(absl::Time deadline, Attempt attempt) -> decltype(attempt()) {
    RefreshIfInterrupted(deadline);
    const BatchLimits before = batch_limits();
    auto result = attempt();
    if (ErrorInfoOf(StatusIn(result)).cause != "too_large") return result;
    Refresh(deadline);
    return batch_limits() == before ? result : attempt();
  }

  // When a call that starts now is to be replaced, so that a new replica gets its share.
  absl::Time CallExpiry() const;

  // Whether the options ask for host regions on this address.
  bool wants_host_regions() const;

  // The workspace for such a stream, or null if it needs none. Workspaces are kept, because
  // pinning memory is slow.
  absl::StatusOr<std::shared_ptr<Workspace>> WorkspaceFor(const StreamOptions& options,
                                                          absl::Time deadline);

  // Closes a link, and keeps it until the server is done with its slots.
  void Close(std::shared_ptr<Link> link);
  // Frees the slots that closed links are done with by `deadline`. False if there were none such.
  bool Reap(absl::Time deadline);

 private:
  using WorkspaceKey = std::pair<std::optional<int>, std::string>;

  static absl::Status StatusIn(const absl::Status& status) { return status; }
  template <typename Result>
  static absl::Status StatusIn(const absl::StatusOr<Result>& array) {
    return array.status();
  }

  // Sees closed links to their end even if the client makes no further call.
  void ReapUntilEnd();

  std::shared_ptr<Workspace> Kept(const WorkspaceKey& key) const;
  // One thread at a time runs this.
  absl::StatusOr<std::shared_ptr<Workspace>> KeptOrNew(const WorkspaceKey& key,
                                                       absl::Time deadline);
  absl::StatusOr<std::shared_ptr<Workspace>> OpenOnGpu(int ordinal, absl::Time deadline) const;

  const std::shared_ptr<const Endpoint> endpoint_;
  const std::shared_ptr<Heap> heap_ = std::make_shared<Heap>();
  ThreadPool copiers_;
  // It is never held during a call to the server.
  mutable absl::Mutex mutex_;
  std::shared_ptr<const v1::DescribeResponse> description_ ABSL_GUARDED_BY(mutex_);
  std::map<WorkspaceKey, std::shared_ptr<Workspace>> workspaces_ ABSL_GUARDED_BY(mutex_);
  bool may_open_ ABSL_GUARDED_BY(mutex_) = true;
  // After a server has refused a workspace, it isn't asked again until then.
  absl::Time refused_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::vector<std::shared_ptr<Link>> closing_ ABSL_GUARDED_BY(mutex_);
  bool reaping_ ABSL_GUARDED_BY(mutex_) = false;
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  IdlePool idle_links_;
  // Started when a link is first closed with batches unanswered. It is joined first.
  std::jthread reaper_;
};

}  // namespace ketstream::client
