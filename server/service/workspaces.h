// The open workspaces, by their secret ids.
#pragma once

#include "server/service/admission.h"
#include "server/service/limits.h"
#include "server/service/workspace.h"
#include "server/telemetry/metrics.h"

namespace ketstream::server {

// Whether gRPC's name for a peer is that of a Unix socket or loopback.
bool IsLocalPeer(std::string_view peer);

// Thread-safe.
class Workspaces {
 public:
  using OnClose = absl::AnyInvocable<void(absl::Status) &&>;

  Workspaces(Fleet& fleet, DescriptorServer& descriptors, Metrics& metrics, const Limits& limits);

  // If this succeeds, `on_close` is called exactly once, with the reason that the workspace ended.
  absl::StatusOr<v1::OpenWorkspaceResponse> Open(Caller caller, std::string_view device,
                                                 OnClose on_close);

  // From now on the workspace depends on this caller's token, so a client can switch tokens.
  absl::StatusOr<std::shared_ptr<Workspace>> Use(std::string_view id, const Caller& caller);

  absl::Status Close(std::string_view id);

  // Closes those whose token had already been removed when this was last called. The pause lets a
  // client that has a new token see its idle calls end, and use the workspace before it goes.
  void CloseRefused();

  // Closes all, and opens no more.
  void Shutdown();

 private:
  struct Entry {
    std::shared_ptr<Workspace> workspace;
    OnClose on_close;
    std::function<absl::Status()> check_access;
    bool was_refused = false;
  };

  void End(Entry entry, absl::Status reason);

  Fleet& fleet_;
  DescriptorServer& descriptors_;
  Metrics& metrics_;
  const Limits& limits_;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Entry> open_ ABSL_GUARDED_BY(mutex_);
  bool shut_down_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace ketstream::server
