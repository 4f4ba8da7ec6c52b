#include "server/service/workspaces.h"

#include <unistd.h>

#include <algorithm>
#include <format>

#include "absl/status/status_macros.h"
#include "server/wire/conversions.h"

namespace ketstream::server {
namespace {

absl::Status Unknown() {
  return Error(Cause::kNotFound, "no such workspace: it has ended, or belongs to another server");
}

}  // namespace

bool IsLocalPeer(std::string_view peer) {
  constexpr std::array kPrefixes = {"unix:", "unix-abstract:", "ipv4:127.", "ipv6:%5B::1%5D",
                                    "ipv6:%5B::ffff:127."};
  return std::ranges::any_of(kPrefixes, [&](const char* each) { return peer.starts_with(each); });
}

Workspaces::Workspaces(Fleet& fleet, DescriptorServer& descriptors, Metrics& metrics,
                       const Limits& limits)
    : fleet_(fleet), descriptors_(descriptors), metrics_(metrics), limits_(limits) {}

absl::StatusOr<v1::OpenWorkspaceResponse> Workspaces::Open(Caller caller, std::string_view device,
                                                           OnClose on_close) {
  if (!limits_.share_memory_with_any && !IsLocalPeer(caller.who.peer)) {
    return Error(
        Cause::kCannotShare,
        "memory is shared only with clients on a Unix socket or loopback. From another "
        "host, ask for inline results. Behind Docker's port mapping, start the server with "
        "--share_memory_with=any");
  }
  ABSL_ASSIGN_OR_RETURN(auto engine, fleet_.Choose(device));
  v1::OpenWorkspaceResponse response;
  response.set_workspace_id(NewSecret());
  *response.mutable_device() = DescriptionOf(engine->info(), engine->options());
  response.set_server_pid(getpid());
  response.set_descriptor_socket(descriptors_.abstract_name());
  response.set_max_packet_bytes(kMaxPacketBytes);
  const absl::Duration idle = std::max(engine->options().memory.keep_idle, absl::Milliseconds(100));
  response.set_idle_region_seconds(absl::ToDoubleSeconds(idle));

  const absl::MutexLock lock(mutex_);
  if (shut_down_) return ShuttingDown();
  if (open_.size() >= limits_.max_workspaces) {
    return Error(
        Cause::kTooManyCalls,
        std::format("the server has its limit of {} workspaces (--max_workspaces)", open_.size()));
  }
  metrics_.CountCall(CallKind::kWorkspace);
  metrics_.AddWorkspaces(*engine, 1);
  open_[response.workspace_id()] = {
      std::make_shared<Workspace>(engine, descriptors_, limits_.max_regions), std::move(on_close),
      std::move(caller.check_access)};
  return response;
}

absl::StatusOr<std::shared_ptr<Workspace>> Workspaces::Use(std::string_view id,
                                                           const Caller& caller) {
  const absl::MutexLock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return Unknown();
  found->second.check_access = caller.check_access;
  found->second.was_refused = false;
  return found->second.workspace;
}

absl::Status Workspaces::Close(std::string_view id) {
  absl::ReleasableMutexLock lock(mutex_);
  auto node = open_.extract(id);
  lock.Release();
  if (node.empty()) return Unknown();
  End(std::move(node.mapped()), absl::OkStatus());
  return absl::OkStatus();
}

void Workspaces::CloseRefused() {
  std::vector<std::pair<Entry, absl::Status>> refused;
  absl::ReleasableMutexLock lock(mutex_);
  for (auto each = open_.begin(); each != open_.end();) {
    const auto own = each++;
    absl::Status access = own->second.check_access();
    if (std::exchange(own->second.was_refused, !access.ok()) && !access.ok())
      refused.emplace_back(std::move(open_.extract(own).mapped()), std::move(access));
  }
  lock.Release();
  for (auto& [entry, reason] : refused) End(std::move(entry), std::move(reason));
}

void Workspaces::Shutdown() {
  absl::ReleasableMutexLock lock(mutex_);
  shut_down_ = true;
  auto entries = std::exchange(open_, {});
  lock.Release();
  for (auto& [id, entry] : entries) End(std::move(entry), ShuttingDown());
}

void Workspaces::End(Entry entry, absl::Status reason) {
  entry.workspace->End();
  metrics_.AddWorkspaces(*entry.workspace->engine(), -1);
  std::move(entry.on_close)(std::move(reason));
}

}  // namespace ketstream::server
