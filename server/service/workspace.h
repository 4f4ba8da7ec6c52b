// The regions that one client shares with one engine.
#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "ketstream/v1/encoder.pb.h"
#include "server/runtime/fleet.h"
#include "server/service/descriptor_server.h"

namespace ketstream::server {

// A region never goes to another workspace, because a client's mapping of it can't be revoked.
// Thread-safe.
class Workspace : public std::enable_shared_from_this<Workspace> {
 public:
  using OnRegion = absl::AnyInvocable<void(absl::StatusOr<v1::AllocateRegionResponse>) &&>;

  Workspace(Fleet::Hold engine, DescriptorServer& descriptors, uint64_t max_regions);

  const Fleet::Hold& engine() const { return engine_; }

  // Calls `done`, perhaps before it returns.
  void AllocateRegion(const v1::AllocateRegionRequest& request, OnRegion done);

  absl::Status ReleaseRegion(uint64_t id);

  // The `bytes` at `place`, which keep their region alive. Their offset must be a multiple of their
  // space's alignment.
  absl::StatusOr<Buffer> Resolve(const v1::Place& place, uint64_t bytes, Bytes alignments) const;

  // Returns the token for a descriptor, which is closed if the workspace ends before it is
  // redeemed.
  absl::StatusOr<std::string> Offer(Descriptor descriptor);

  // Lets go of the regions. Everything fails from then on.
  void End();

 private:
  struct Held {
    Buffer buffer;
    uint64_t bytes;
    std::string token;
  };

  absl::StatusOr<uint64_t> Charge(RegionKind kind, uint64_t bytes);
  absl::StatusOr<v1::AllocateRegionResponse> Adopt(Space space, uint64_t bytes,
                                                   absl::StatusOr<Region> region);

  const Fleet::Hold engine_;
  DescriptorServer& descriptors_;
  const uint64_t max_regions_;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Held> regions_ ABSL_GUARDED_BY(mutex_);
  // These two include the regions that are being allocated.
  uint64_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  Bytes charged_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace ketstream::server
