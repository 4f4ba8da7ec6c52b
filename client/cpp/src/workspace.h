// The client's side of a workspace: the call that keeps it open, and its mapped regions.
#pragma once

#include <atomic>
#include <thread>

#include "absl/synchronization/notification.h"
#include "client/cpp/src/arena.h"
#include "client/cpp/src/endpoint.h"

namespace ketstream::client {

// Thread-safe.
class Workspace {
 public:
  // `gpu`, if not null, is the caller's view of the server's `device`.
  static absl::StatusOr<std::shared_ptr<Workspace>> Open(std::shared_ptr<const Endpoint> endpoint,
                                                         const std::string& device,
                                                         std::shared_ptr<Gpu> gpu,
                                                         absl::Time deadline);
  ~Workspace();

  const std::string& id() const { return opened_.workspace_id(); }
  Gpu* gpu() const { return gpu_.get(); }

  // Why descriptors, and so host regions, can't be had; or OK.
  const absl::Status& descriptor_access() const { return descriptor_access_; }

  Arena& arena(bool on_gpu) { return on_gpu ? *device_ : *host_; }

  // Zero if doorbells can't be had.
  size_t max_packet_bytes() const {
    return descriptor_access_.ok() && !lacks_doorbells_ ? opened_.max_packet_bytes() : 0;
  }
  // Returns its socket.
  absl::StatusOr<Descriptor> OpenDoorbell(absl::Time deadline);

  // Asks the server, which may have restarted.
  absl::StatusOr<bool> Exists(absl::Time deadline) const;

  // Whether GPU regions come by IPC handle, and so can't be read once the server has gone.
  bool by_handle() const { return by_handle_; }

  // Set if the server's GPU memory can't be mapped in any way, as can happen under WSL2. The GPU
  // arena then has memory of this process's own, and arrays reach the server through the host.
  bool goes_through_host() const { return goes_through_host_; }

 private:
  Workspace(std::shared_ptr<const Endpoint> endpoint, std::shared_ptr<Gpu> gpu);

  absl::Status Start(const std::string& device, absl::Time deadline);
  absl::StatusOr<v1::AllocateRegionResponse> Allocate(v1::RegionKind kind, uint64_t bytes,
                                                      absl::Time deadline) const;
  void MakeArenas();
  // Maps one small GPU region, to see whether that works.
  void TryGpuSharing(absl::Time deadline);
  void Release(uint64_t region) const;
  absl::StatusOr<Descriptor> Redeem(const std::string& token) const;
  // Allocates a region and maps it. If that fails, the region is released.
  using Map = absl::FunctionRef<absl::StatusOr<MappedRegion>(const v1::AllocateRegionResponse&)>;
  absl::StatusOr<MappedRegion> AddRegion(v1::RegionKind kind, uint64_t bytes, absl::Time deadline,
                                         Map map) const;
  absl::StatusOr<MappedRegion> AddHostRegion(uint64_t bytes, absl::Time deadline);
  absl::StatusOr<MappedRegion> AddDeviceRegion(uint64_t bytes, absl::Time deadline);
  absl::StatusOr<MappedRegion> AddByHandle(uint64_t bytes, absl::Time deadline) const;

  const std::shared_ptr<const Endpoint> endpoint_;
  const std::shared_ptr<Gpu> gpu_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<v1::OpenWorkspaceResponse>> call_;
  v1::OpenWorkspaceResponse opened_;
  std::string descriptor_socket_;
  absl::Status descriptor_access_;
  // These change under the host arena's lock: its regions' sizes, and the latest refusal.
  std::map<uint64_t, uint64_t> host_sizes_;
  uint64_t refused_bytes_ = 0;
  absl::Time refused_until_ = absl::InfinitePast();
  std::atomic<bool> by_handle_ = false;
  std::atomic<bool> lacks_doorbells_ = false;
  bool goes_through_host_ = false;
  // It changes under the GPU arena's lock.
  uint64_t own_regions_ = 0;
  std::unique_ptr<Arena> host_;
  std::unique_ptr<Arena> device_;
  absl::Notification closing_;
  // Gives idle regions back.
  std::jthread trimmer_;
};

}  // namespace ketstream::client
