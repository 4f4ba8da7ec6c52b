#include "client/cpp/src/session.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/machine.h"

namespace ketstream::client {
namespace {

using HostSharing = ClientOptions::HostSharing;

int CopyThreads(const ClientOptions& options) {
  if (options.copy_threads > 0) return options.copy_threads;
  return std::clamp(UsableCores() / 2, 1, 8);
}

}  // namespace

Session::Session(std::shared_ptr<const Endpoint> endpoint, v1::DescribeResponse description)
    : endpoint_(std::move(endpoint)),
      copiers_(CopyThreads(endpoint_->options())),
      description_(std::make_shared<v1::DescribeResponse>(std::move(description))) {}

Session::~Session() {
  const absl::MutexLock lock(mutex_);
  ending_ = true;
}

std::shared_ptr<const v1::DescribeResponse> Session::description() const {
  const absl::MutexLock lock(mutex_);
  return description_;
}

BatchLimits Session::batch_limits() const {
  const auto server = description();
  BatchLimits limits = {server->limits().max_rows(), UINT64_MAX, UINT64_MAX};
  for (const v1::Device& device : server->devices()) {
    const v1::Memory& each = device.batch_limit();
    limits.host_bytes = std::min(limits.host_bytes, each.host());
    limits.bytes =
        std::min({limits.bytes, each.host(), each.device() > 0 ? each.device() : each.host()});
  }
  return limits;
}

size_t Session::RowsInCall(const Operation& operation, uint64_t row_bytes) const {
  const Proxy proxy = endpoint_->proxy();
  return proxy.name.empty() ? SIZE_MAX : proxy.RowsInCall(operation.FixedBytes(), row_bytes);
}

void Session::Refresh(absl::Time deadline) {
  absl::StatusOr<v1::DescribeResponse> description = endpoint_->Describe(deadline);
  if (!description.ok()) return;
  const absl::MutexLock lock(mutex_);
  description_ = std::make_shared<v1::DescribeResponse>(*std::move(description));
}

void Session::RefreshIfInterrupted(absl::Time deadline) {
  if (endpoint_->TakeInterruption()) Refresh(deadline);
}

absl::Status Session::Require(std::string_view operation, absl::Time deadline) {
  const auto has_it = [&] { return absl::c_linear_search(description()->operations(), operation); };
  if (!has_it()) Refresh(deadline);
  if (has_it()) return absl::OkStatus();
  return WithCause(
      absl::StatusCode::kFailedPrecondition, "old_server",
      absl::StrCat("the server at ", endpoint_->address(), " has no operation '", operation,
                   "': it is version ", description()->version(), ". Upgrade the server"));
}

absl::Time Session::CallExpiry() const {
  const double seconds = description()->limits().max_connection_age_seconds();
  return seconds > 0 ? absl::Now() + absl::Seconds(seconds) : absl::InfiniteFuture();
}

bool Session::wants_host_regions() const {
  const HostSharing sharing = endpoint_->options().host_sharing;
  return sharing == HostSharing::kAlways ||
         (sharing == HostSharing::kAuto && !UnixPathOf(endpoint_->address()).empty());
}

absl::StatusOr<std::shared_ptr<Workspace>> Session::WorkspaceFor(const StreamOptions& options,
                                                                 absl::Time deadline) {
  if (!options.gpu && !wants_host_regions()) return nullptr;
  const bool insists = endpoint_->options().host_sharing == HostSharing::kAlways;
  const bool optional = !options.gpu && !insists;
  const WorkspaceKey key = {options.gpu, options.device};
  absl::StatusOr<std::shared_ptr<Workspace>> workspace = Kept(key);
  if (*workspace == nullptr || !idle_links_.Reaches((*workspace)->id())) {
    workspace = nullptr;  // So that its memory is free for a new one.
    {
      const absl::MutexLock lock(mutex_);
      if (optional && absl::Now() < refused_until_) return nullptr;
      if (!mutex_.AwaitWithDeadline(absl::Condition(&may_open_), deadline)) {
        return absl::DeadlineExceededError("another thread is still opening a workspace");
      }
      may_open_ = false;
    }
    workspace = KeptOrNew(key, deadline);
    const std::string cause = ErrorInfoOf(workspace.status()).cause;
    const absl::MutexLock lock(mutex_);
    may_open_ = true;
    if (optional && (cause == "cannot_share" || cause == "too_many_calls")) {
      refused_until_ = absl::Now() + absl::Seconds(1);
    }
  }
  // The stream's call will meet any other refusal too, and report it.
  if (optional && !workspace.ok() && !IsUnreached(workspace.status())) return nullptr;
  if (insists && workspace.ok()) {
    ABSL_RETURN_IF_ERROR((*workspace)->descriptor_access());
  }
  return workspace;
}

std::shared_ptr<Workspace> Session::Kept(const WorkspaceKey& key) const {
  const absl::MutexLock lock(mutex_);
  const auto found = workspaces_.find(key);
  return found == workspaces_.end() ? nullptr : found->second;
}

absl::StatusOr<std::shared_ptr<Workspace>> Session::KeptOrNew(const WorkspaceKey& key,
                                                              absl::Time deadline) {
  if (std::shared_ptr<Workspace> kept = Kept(key)) {
    ABSL_ASSIGN_OR_RETURN(auto usable, kept->Exists(deadline));
    if (usable) return kept;
    idle_links_.Clear(kept->id());
    Refresh(deadline);  // It may be another server by now.
    const absl::MutexLock lock(mutex_);
    workspaces_.erase(key);
  }
  const auto& [gpu, device] = key;
  ABSL_ASSIGN_OR_RETURN(auto opened, gpu ? OpenOnGpu(*gpu, deadline)
                                         : Workspace::Open(endpoint_, device, nullptr, deadline));
  const absl::MutexLock lock(mutex_);
  return workspaces_[key] = opened;
}

void Session::Close(std::shared_ptr<Link> link) {
  if (link->Close(absl::InfinitePast())) return;
  const absl::MutexLock lock(mutex_);
  closing_.push_back(std::move(link));
  if (!reaper_.joinable()) reaper_ = std::jthread(&Session::ReapUntilEnd, this);
}

void Session::ReapUntilEnd() {
  const auto has_work = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return ending_ || !closing_.empty();
  };
  while (true) {
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      if (mutex_.AwaitWithTimeout(absl::Condition(&ending_), absl::Milliseconds(20))) return;
    }
    Reap(absl::InfinitePast());
  }
}

bool Session::Reap(absl::Time deadline) {
  absl::ReleasableMutexLock lock(mutex_);
  // Another thread may have taken the links that a caller with a deadline waits for.
  const auto is_alone = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !reaping_; };
  if (reaping_ && !mutex_.AwaitWithDeadline(absl::Condition(&is_alone), deadline)) return false;
  if (closing_.empty()) return false;
  std::vector<std::shared_ptr<Link>> links = std::exchange(closing_, {});
  reaping_ = true;
  lock.Release();
  const size_t ended =
      std::erase_if(links, [&](const auto& link) { return link->Close(deadline); });
  const absl::MutexLock again(mutex_);
  reaping_ = false;
  closing_.insert(closing_.end(), links.begin(), links.end());
  return ended > 0;
}

absl::StatusOr<std::shared_ptr<Workspace>> Session::OpenOnGpu(int ordinal,
                                                              absl::Time deadline) const {
  ABSL_ASSIGN_OR_RETURN(auto gpu, Gpu::Open(ordinal));
  auto workspace = Workspace::Open(endpoint_, gpu->uuid(), gpu, deadline);
  if (!absl::IsNotFound(workspace.status())) return workspace;
  return absl::FailedPreconditionError(
      absl::StrCat("states can't arrive on GPU ", ordinal, ": ", workspace.status().message(),
                   ". The server is on another host or another GPU. Start one on this GPU, or take "
                   "host results"));
}

}  // namespace ketstream::client
