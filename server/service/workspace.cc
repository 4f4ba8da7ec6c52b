#include "server/service/workspace.h"

#include <atomic>
#include <format>

#include "common/error.h"
#include "server/wire/conversions.h"

namespace ketstream::server {
namespace {

// CUDA shares whole pages of this size, so a smaller region would expose its neighbours.
constexpr uint64_t kRegionUnit = uint64_t{2} << 20U;

absl::Status Ended() { return Error(Cause::kNotFound, "the workspace has ended"); }

absl::Status NoRegion(uint64_t id) {
  return Error(Cause::kBadPlace, std::format("the workspace has no region {}", id));
}

// Unique in the process, so that an id from another workspace names nothing in this one.
uint64_t NewRegionId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

}  // namespace

Workspace::Workspace(Fleet::Hold engine, DescriptorServer& descriptors, uint64_t max_regions)
    : engine_(std::move(engine)), descriptors_(descriptors), max_regions_(max_regions) {}

void Workspace::AllocateRegion(const v1::AllocateRegionRequest& request, OnRegion done) {
  const absl::StatusOr<RegionKind> kind = KindOf(request.kind());
  const absl::StatusOr<uint64_t> bytes = kind.ok() ? Charge(*kind, request.bytes()) : kind.status();
  if (!bytes.ok()) return std::move(done)(bytes.status());
  engine_->memory().AllocateRegion(
      *kind, *bytes,
      [self = shared_from_this(), space = SpaceOf(*kind), size = *bytes,
       done = std::move(done)](absl::StatusOr<Region> region) mutable {
        std::move(done)(self->Adopt(space, size, std::move(region)));
      });
}

absl::StatusOr<uint64_t> Workspace::Charge(RegionKind kind, uint64_t bytes) {
  const Space space = SpaceOf(kind);
  const EngineOptions& engine = engine_->options();
  if (engine.memory.total[space] == 0) {
    return Error(Cause::kCannotShare,
                 std::format("the workspace is on {}, which has no GPU memory", engine.name));
  }
  if (bytes == 0) return Error(Cause::kBadPlace, "a region can't be empty");
  const absl::MutexLock lock(mutex_);
  if (ended_) return Ended();
  const uint64_t limit = engine.workspace_limit[space];
  const uint64_t size = bytes > limit ? bytes : RoundUp(bytes, kRegionUnit);
  if (size > limit - charged_[space]) {
    return Error(
        {.cause = Cause::kTooLarge, .bytes_needed = size, .bytes_limit = limit},
        std::format("the region needs {} bytes of {} memory; the workspace has {}, and its "
                    "limit is {} (--workspace_memory)",
                    size, NameOf(space), charged_[space], limit));
  }
  if (count_ >= max_regions_) {
    return Error(Cause::kTooLarge,
                 std::format("the workspace has its limit of {} regions (--max_regions)", count_));
  }
  ++count_;
  charged_[space] += size;
  return size;
}

absl::StatusOr<v1::AllocateRegionResponse> Workspace::Adopt(Space space, uint64_t bytes,
                                                            absl::StatusOr<Region> region) {
  const absl::MutexLock lock(mutex_);
  if (ended_) return Ended();
  if (!region.ok()) {
    --count_;
    charged_[space] -= bytes;
    return Error(DetailsOf(region.status()),
                 std::format("the region {}", region.status().message()));
  }
  v1::AllocateRegionResponse response;
  response.set_region_id(NewRegionId());
  response.set_bytes(bytes);
  response.set_ipc_handle(region->ipc_handle);
  if (region->descriptor.valid()) {
    response.set_descriptor_token(descriptors_.Offer(std::move(region->descriptor), this));
  }
  regions_.emplace(response.region_id(), Held{region->buffer, bytes, response.descriptor_token()});
  return response;
}

absl::Status Workspace::ReleaseRegion(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  if (ended_) return Ended();
  const auto region = regions_.extract(id);
  if (region.empty()) return NoRegion(id);
  descriptors_.WithdrawToken(region.mapped().token);
  --count_;
  charged_[region.mapped().buffer.space] -= region.mapped().bytes;
  return absl::OkStatus();
}

absl::StatusOr<Buffer> Workspace::Resolve(const v1::Place& place, uint64_t bytes,
                                          Bytes alignments) const {
  const absl::MutexLock lock(mutex_);
  if (ended_) return Ended();
  const auto found = regions_.find(place.region_id());
  if (found == regions_.end()) return NoRegion(place.region_id());
  const Held& region = found->second;
  const uint64_t alignment = alignments[region.buffer.space];
  if (place.offset() % alignment != 0) {
    return Error(Cause::kBadPlace,
                 std::format("offset {} is not a multiple of {}", place.offset(), alignment));
  }
  if (place.offset() > region.bytes || bytes > region.bytes - place.offset()) {
    return Error({.cause = Cause::kBadPlace, .bytes_needed = bytes},
                 std::format("{} bytes at offset {} don't fit region {}, which has {}", bytes,
                             place.offset(), place.region_id(), region.bytes));
  }
  return Buffer{Memory(region.buffer.data, region.buffer.data.get() + place.offset()),
                region.buffer.space};
}

absl::StatusOr<std::string> Workspace::Offer(Descriptor descriptor) {
  const absl::MutexLock lock(mutex_);
  if (ended_) return Ended();
  return descriptors_.Offer(std::move(descriptor), this);
}

void Workspace::End() {
  const absl::MutexLock lock(mutex_);
  ended_ = true;
  descriptors_.Withdraw(this);
  regions_.clear();
}

}  // namespace ketstream::server
