#include "client/cpp/src/session.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace ketstream::client {
namespace {

using HostSharing = ClientOptions::HostSharing;

int CopyThreads(const ClientOptions& options) {
  if (options.copy_threads > 0) return options.copy_threads;
  return std::clamp(static_cast<int>(std::thread::hardware_concurrency()) / 2, 1, 8);
}

}  // namespace

Session::Session(std::shared_ptr<const Endpoint> endpoint, v1::DescribeResponse description)
    : endpoint_(std::move(endpoint)),
      description_(std::move(description)),
      copiers_(CopyThreads(endpoint_->options())) {}

absl::Duration Session::max_call_age() const {
  const double seconds = description_.limits().max_connection_age_seconds();
  return seconds > 0 ? absl::Seconds(seconds) : absl::InfiniteDuration();
}

bool Session::wants_host_regions() const {
  const HostSharing sharing = endpoint_->options().host_sharing;
  return sharing == HostSharing::kAlways ||
         (sharing == HostSharing::kAuto && !UnixPathOf(endpoint_->address()).empty());
}

absl::StatusOr<std::shared_ptr<Workspace>> Session::WorkspaceFor(const StreamOptions& options) {
  if (!options.gpu && !wants_host_regions()) return nullptr;
  const bool insists = endpoint_->options().host_sharing == HostSharing::kAlways;
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<Workspace>& kept = workspaces_[{options.gpu, options.device}];
  if (kept == nullptr || kept->retired()) {
    absl::StatusOr<std::shared_ptr<Workspace>> opened =
        options.gpu ? OpenOnGpu(*options.gpu) : Workspace::Open(endpoint_, options.device, nullptr);
    if (!opened.ok()) {
      if (options.gpu || insists) return opened.status();
      return nullptr;
    }
    kept = *opened;
  }
  if (insists) KETSTREAM_TRY(kept->descriptor_access());
  return kept;
}

absl::StatusOr<std::shared_ptr<Workspace>> Session::OpenOnGpu(int ordinal) const {
  KETSTREAM_LET(gpu, Gpu::Open(ordinal));
  auto workspace = Workspace::Open(endpoint_, gpu->uuid(), gpu);
  if (!absl::IsNotFound(workspace.status())) return workspace;
  return absl::FailedPreconditionError(
      absl::StrCat("states can't arrive on GPU ", ordinal, ": ", workspace.status().message(),
                   ". The server is on another host or another GPU. Start one on this GPU, or take "
                   "host results"));
}

}  // namespace ketstream::client
