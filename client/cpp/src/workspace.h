// The client's side of a workspace: the call that keeps it open, and its mapped regions.
#pragma once

#include <atomic>

#include "client/cpp/src/arena.h"
#include "client/cpp/src/endpoint.h"

namespace ketstream::client {

// Thread-safe.
class Workspace {
 public:
  // `gpu`, if not null, is the caller's view of the server's `device`.
  static absl::StatusOr<std::shared_ptr<Workspace>> Open(std::shared_ptr<const Endpoint> endpoint,
                                                         const std::string& device,
                                                         std::shared_ptr<Gpu> gpu);
  ~Workspace();

  const std::string& id() const { return opened_.workspace_id(); }
  Gpu* gpu() const { return gpu_.get(); }

  // Why descriptors, and so host regions, can't be had; or OK.
  const absl::Status& descriptor_access() const { return descriptor_access_; }

  Arena& arena(bool on_gpu) { return on_gpu ? *device_ : *host_; }

  // After a stream has broken, the server may be gone. New streams then get a new workspace.
  void Retire() { retired_ = true; }
  bool retired() const { return retired_; }

 private:
  Workspace(std::shared_ptr<const Endpoint> endpoint, std::shared_ptr<Gpu> gpu);

  absl::Status Start(const std::string& device);
  absl::StatusOr<v1::AllocateRegionResponse> Allocate(v1::RegionKind kind, uint64_t bytes) const;
  absl::StatusOr<Descriptor> Redeem(const std::string& token) const;
  absl::StatusOr<MappedRegion> AddHostRegion(uint64_t bytes);
  absl::StatusOr<MappedRegion> AddDeviceRegion(uint64_t bytes) const;

  const std::shared_ptr<const Endpoint> endpoint_;
  const std::shared_ptr<Gpu> gpu_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<v1::OpenWorkspaceResponse>> call_;
  v1::OpenWorkspaceResponse opened_;
  std::string descriptor_socket_;
  absl::Status descriptor_access_;
  // What more the host arena, under whose lock this changes, may ask for.
  uint64_t host_allowance_;
  std::unique_ptr<Arena> host_;
  std::unique_ptr<Arena> device_;
  std::atomic<bool> retired_ = false;
};

}  // namespace ketstream::client
