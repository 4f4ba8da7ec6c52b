#include "client/cpp/src/workspace.h"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace ketstream::client {

absl::StatusOr<std::shared_ptr<Workspace>> Workspace::Open(std::shared_ptr<const Endpoint> endpoint,
                                                           const std::string& device,
                                                           std::shared_ptr<Gpu> gpu) {
  std::shared_ptr<Workspace> workspace(new Workspace(std::move(endpoint), std::move(gpu)));
  KETSTREAM_TRY(workspace->Start(device));
  return workspace;
}

Workspace::Workspace(std::shared_ptr<const Endpoint> endpoint, std::shared_ptr<Gpu> gpu)
    : endpoint_(std::move(endpoint)),
      gpu_(std::move(gpu)),
      host_allowance_(endpoint_->options().shared_host_bytes) {
  host_ = std::make_unique<Arena>([this](uint64_t bytes) { return AddHostRegion(bytes); }, nullptr);
  device_ =
      std::make_unique<Arena>([this](uint64_t bytes) { return AddDeviceRegion(bytes); }, gpu_);
}

Workspace::~Workspace() {
  // A handle must be closed before the server frees its memory.
  device_.reset();
  if (call_ == nullptr) return;
  context_.TryCancel();
  call_->Finish();
}

absl::Status Workspace::Start(const std::string& device) {
  v1::OpenWorkspaceRequest request;
  request.set_device(device);
  call_ = endpoint_->stub().OpenWorkspace(endpoint_->Authorised(context_), request);
  if (!call_->Read(&opened_)) {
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
  return absl::OkStatus();
}

absl::StatusOr<v1::AllocateRegionResponse> Workspace::Allocate(v1::RegionKind kind,
                                                               uint64_t bytes) const {
  v1::AllocateRegionRequest request;
  request.set_workspace_id(id());
  request.set_kind(kind);
  request.set_bytes(bytes);
  return endpoint_->Call(&v1::Encoder::Stub::AllocateRegion, request);
}

absl::StatusOr<Descriptor> Workspace::Redeem(const std::string& token) const {
  KETSTREAM_LET(socket, ConnectTo(descriptor_socket_));
  if (send(socket.get(), token.data(), token.size(), MSG_NOSIGNAL) < 0) {
    return absl::ErrnoToStatus(errno, descriptor_socket_);
  }
  return ReceiveDescriptor(socket);
}

absl::StatusOr<MappedRegion> Workspace::AddHostRegion(uint64_t bytes) {
  if (bytes > host_allowance_) return absl::ResourceExhaustedError("no more shared host memory");
  const auto region = Allocate(v1::REGION_KIND_HOST_DESCRIPTOR, bytes);
  if (!region.ok()) {
    host_allowance_ = bytes / 2;  // Or every later batch would ask again.
    return region.status();
  }
  host_allowance_ -= std::min(host_allowance_, region->bytes());
  KETSTREAM_LET(descriptor, Redeem(region->descriptor_token()));
  KETSTREAM_LET(data, MapShared(descriptor, region->bytes()));
  return MappedRegion{region->region_id(), region->bytes(), data};
}

absl::StatusOr<MappedRegion> Workspace::AddDeviceRegion(uint64_t bytes) const {
  using Sharing = ClientOptions::GpuSharing;
  const Sharing sharing = endpoint_->options().gpu_sharing;
  if (sharing == Sharing::kDescriptor || (sharing == Sharing::kAuto && descriptor_access_.ok())) {
    KETSTREAM_TRY(descriptor_access_);
    KETSTREAM_LET(region, Allocate(v1::REGION_KIND_DEVICE_DESCRIPTOR, bytes));
    KETSTREAM_LET(descriptor, Redeem(region.descriptor_token()));
    KETSTREAM_LET(data, gpu_->Import(descriptor, region.bytes()));
    return MappedRegion{region.region_id(), region.bytes(), data};
  }
  KETSTREAM_LET(region, Allocate(v1::REGION_KIND_DEVICE_IPC_HANDLE, bytes));
  const absl::StatusOr<Gpu::Mapping> data = gpu_->OpenIpcHandle(region.ipc_handle());
  if (data.ok()) return MappedRegion{region.region_id(), region.bytes(), *data};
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
