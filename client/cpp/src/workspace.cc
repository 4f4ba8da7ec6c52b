#include "client/cpp/src/workspace.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/background.h"

namespace ketstream::client {
namespace {

using Sharing = ClientOptions::GpuSharing;

// Whether a kind of region doesn't work here, as opposed to the server being full, away or slow.
bool IsUnsupported(const absl::Status& status) {
  return !status.ok() && !IsTransient(status) && !absl::IsResourceExhausted(status) &&
         !absl::IsUnauthenticated(status);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Workspace>> Workspace::Open(std::shared_ptr<const Endpoint> endpoint,
                                                           const std::string& device,
                                                           std::shared_ptr<Gpu> gpu,
                                                           absl::Time deadline) {
  // The last owner may be any Array, whose destructor must not wait for the GPU.
  const auto destroy = [](Workspace* workspace) {
    if (workspace->gpu() == nullptr) return delete workspace;
    RunInBackground([workspace] {
      workspace->gpu()->AllowCaptures();
      delete workspace;
    });
  };
  std::shared_ptr<Workspace> workspace(new Workspace(std::move(endpoint), std::move(gpu)), destroy);
  ABSL_RETURN_IF_ERROR(workspace->Start(device, deadline));
  return workspace;
}

Workspace::Workspace(std::shared_ptr<const Endpoint> endpoint, std::shared_ptr<Gpu> gpu)
    : endpoint_(std::move(endpoint)), gpu_(std::move(gpu)) {}

Workspace::~Workspace() {
  closing_.Notify();
  if (trimmer_.joinable()) trimmer_.join();
  // A handle must be closed before the server frees its memory.
  device_.reset();
  if (call_ == nullptr) return;
  context_.TryCancel();
  call_->Finish();
}

absl::Status Workspace::Start(const std::string& device, absl::Time deadline) {
  v1::OpenWorkspaceRequest request;
  request.set_device(device);
  // The call lasts as long as the workspace, so it can have no deadline of its own.
  absl::Notification answered;
  bool late = false;
  std::jthread watchdog([&, limit = endpoint_->Limit(deadline)] {
    late = !answered.WaitForNotificationWithDeadline(limit);
    if (late) context_.TryCancel();
  });
  call_ = endpoint_->stub()->OpenWorkspace(endpoint_->Authorised(context_), request);
  const bool opened = call_->Read(&opened_);
  answered.Notify();
  watchdog.join();
  if (late) {
    return absl::DeadlineExceededError(endpoint_->address() + ": no workspace was opened in time");
  }
  if (!opened) {
    const absl::Status status =
        endpoint_->Outcome(std::exchange(call_, nullptr)->Finish(), context_);
    return status.ok() ? absl::InternalError("the server opened no workspace") : status;
  }
  const std::string path = UnixPathOf(endpoint_->address());
  descriptor_socket_ =
      path.empty() ? "@" + opened_.descriptor_socket() : DescriptorSocketBeside(path);
  if (const absl::Status status = ConnectTo(descriptor_socket_).status(); !status.ok()) {
    descriptor_access_ = absl::FailedPreconditionError(absl::StrCat(
        "can't reach the server's descriptor socket (", status.message(),
        "). Share the directory of the server's Unix socket, and connect to that socket"));
  }
  const Sharing sharing = endpoint_->options().gpu_sharing;
  by_handle_ =
      sharing == Sharing::kIpcHandle || (sharing == Sharing::kAuto && !descriptor_access_.ok());
  if (gpu_ != nullptr && sharing == Sharing::kAuto) TryGpuSharing(deadline);
  MakeArenas();
  return absl::OkStatus();
}

void Workspace::TryGpuSharing(absl::Time deadline) {
  absl::StatusOr<MappedRegion> region = AddDeviceRegion(1, deadline);
  if (region.ok()) {
    region->data.reset();
    Release(region->id);
  } else if (IsUnsupported(region.status())) {
    LOG(WARNING) << "GPU arrays will go through the host: " << region.status().message();
    goes_through_host_ = true;
    by_handle_ = false;
  }
}

void Workspace::MakeArenas() {
  const absl::Duration idle = absl::Seconds(opened_.idle_region_seconds());
  const Arena::ReleaseRegion release_on_gpu = [this](uint64_t region) {
    if (!goes_through_host_) Release(region);
  };
  const Arena::ReleaseRegion release_on_host = [this](uint64_t region) {
    host_sizes_.erase(region);
    refused_until_ = absl::InfinitePast();
    Release(region);
  };
  host_ = std::make_unique<Arena>(std::bind_front(&Workspace::AddHostRegion, this), nullptr,
                                  release_on_host);
  device_ = std::make_unique<Arena>(std::bind_front(&Workspace::AddDeviceRegion, this), gpu_,
                                    release_on_gpu);
  trimmer_ = std::jthread([this, idle] {
    if (gpu_ != nullptr) gpu_->AllowCaptures();
    while (!closing_.WaitForNotificationWithTimeout(idle / 2)) {
      host_->Trim();
      device_->Trim();
    }
  });
}

void Workspace::Release(uint64_t region) const {
  v1::ReleaseRegionRequest request;
  request.set_workspace_id(id());
  request.set_region_id(region);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(1));
  v1::ReleaseRegionResponse response;
  // If this fails, the workspace's end frees the region, unless it has already.
  endpoint_->stub()->ReleaseRegion(endpoint_->Authorised(context), request, &response);
}

absl::StatusOr<bool> Workspace::Exists(absl::Time deadline) const {
  const auto no_batches = [&](Endpoint::Stub& stub, grpc::ClientContext* context) {
    v1::EncodeRequest request;
    request.mutable_route()->set_workspace_id(id());
    const auto call = stub.Encode(context);
    call->WriteLast(request, {});
    return call->Finish();
  };
  absl::Status status = endpoint_->Attempt(no_batches, deadline);
  if (status.ok() || absl::IsNotFound(status)) return status.ok();
  return status;
}

absl::StatusOr<Descriptor> Workspace::OpenDoorbell(absl::Time deadline) {
  v1::OpenDoorbellRequest request;
  request.set_workspace_id(id());
  const auto opened = endpoint_->Call(&Endpoint::Stub::OpenDoorbell, request, deadline);
  if (!opened.ok()) return InWorkspace(opened.status());
  absl::StatusOr<Descriptor> socket = Redeem(opened->descriptor_token());
  // If the server is still there, it is the passing of descriptors that doesn't work.
  if (!socket.ok() && Exists(deadline).value_or(false)) lacks_doorbells_ = true;
  return socket;
}

absl::StatusOr<v1::AllocateRegionResponse> Workspace::Allocate(v1::RegionKind kind, uint64_t bytes,
                                                               absl::Time deadline) const {
  v1::AllocateRegionRequest request;
  request.set_workspace_id(id());
  request.set_kind(kind);
  request.set_bytes(bytes);
  auto region = endpoint_->Call(&Endpoint::Stub::AllocateRegion, request, deadline);
  if (!region.ok()) return InWorkspace(region.status());
  return region;
}

absl::StatusOr<Descriptor> Workspace::Redeem(const std::string& token) const {
  absl::StatusOr<Descriptor> descriptor = [&]() -> absl::StatusOr<Descriptor> {
    ABSL_ASSIGN_OR_RETURN(auto socket, ConnectTo(descriptor_socket_));
    if (send(socket.get(), token.data(), token.size(), MSG_NOSIGNAL) < 0) {
      return absl::ErrnoToStatus(errno, descriptor_socket_);
    }
    return ReceiveDescriptor(socket);
  }();
  // The socket could be reached when the workspace was opened, so its server is going.
  if (!descriptor.ok()) return absl::UnavailableError(descriptor.status().message());
  return descriptor;
}

absl::StatusOr<MappedRegion> Workspace::AddRegion(v1::RegionKind kind, uint64_t bytes,
                                                  absl::Time deadline, Map map) const {
  ABSL_ASSIGN_OR_RETURN(auto region, Allocate(kind, bytes, deadline));
  absl::StatusOr<MappedRegion> mapped = map(region);
  if (!mapped.ok()) Release(region.region_id());
  return mapped;
}

absl::StatusOr<MappedRegion> Workspace::AddHostRegion(uint64_t bytes, absl::Time deadline) {
  uint64_t held = 0;
  for (const auto& [region, size] : host_sizes_) held += size;
  if (held + bytes > endpoint_->options().shared_host_bytes ||
      (bytes >= refused_bytes_ && absl::Now() < refused_until_)) {
    return absl::ResourceExhaustedError("no more shared host memory");
  }
  const auto map = [&](const v1::AllocateRegionResponse& region) -> absl::StatusOr<MappedRegion> {
    ABSL_ASSIGN_OR_RETURN(auto descriptor, Redeem(region.descriptor_token()));
    ABSL_ASSIGN_OR_RETURN(auto data, MapShared(descriptor, region.bytes()));
    return MappedRegion{region.region_id(), region.bytes(), data, std::move(descriptor)};
  };
  auto region = AddRegion(v1::REGION_KIND_HOST_DESCRIPTOR, bytes, deadline, map);
  if (region.ok()) {
    host_sizes_[region->id] = region->bytes;
  } else {
    // Or every batch would ask again.
    refused_bytes_ = bytes;
    refused_until_ = absl::Now() + absl::Seconds(IsUnsupported(region.status()) ? 60 : 1);
  }
  return region;
}

absl::StatusOr<MappedRegion> Workspace::AddDeviceRegion(uint64_t bytes, absl::Time deadline) {
  if (goes_through_host_) {
    ABSL_ASSIGN_OR_RETURN(auto data, gpu_->Allocate(bytes));
    return MappedRegion{++own_regions_, bytes, data};
  }
  if (by_handle_) return AddByHandle(bytes, deadline);
  ABSL_RETURN_IF_ERROR(descriptor_access_);
  const auto map = [&](const v1::AllocateRegionResponse& region) -> absl::StatusOr<MappedRegion> {
    ABSL_ASSIGN_OR_RETURN(auto descriptor, Redeem(region.descriptor_token()));
    ABSL_ASSIGN_OR_RETURN(auto data, gpu_->Import(descriptor, region.bytes()));
    return MappedRegion{region.region_id(), region.bytes(), data};
  };
  auto region = AddRegion(v1::REGION_KIND_DEVICE_DESCRIPTOR, bytes, deadline, map);
  // Some GPUs have no descriptors, and some have ones that can't be imported.
  by_handle_ = endpoint_->options().gpu_sharing == Sharing::kAuto && IsUnsupported(region.status());
  if (by_handle_) return AddByHandle(bytes, deadline);
  return region;
}

absl::StatusOr<MappedRegion> Workspace::AddByHandle(uint64_t bytes, absl::Time deadline) const {
  ABSL_ASSIGN_OR_RETURN(auto region, Allocate(v1::REGION_KIND_DEVICE_IPC_HANDLE, bytes, deadline));
  const absl::StatusOr<Gpu::Mapping> data = gpu_->OpenIpcHandle(region.ipc_handle());
  if (data.ok()) return MappedRegion{region.region_id(), region.bytes(), *data};
  Release(region.region_id());
  const std::string reason =
      opened_.server_pid() == getpid()
          ? absl::StrCat("this process and the server both have PID ", getpid(),
                         ", which CUDA refuses")
          : "the server may be in a container that is isolated from this process";
  return absl::FailedPreconditionError(absl::StrCat(
      "can't open the server's CUDA IPC handle (", data.status().message(), "): ", reason,
      ". Connect to the server's Unix socket and share by descriptor, or share a PID namespace"));
}

}  // namespace ketstream::client
