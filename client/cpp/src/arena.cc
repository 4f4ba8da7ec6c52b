#include "client/cpp/src/arena.h"

#include <algorithm>

#include "common/status_macros.h"

namespace ketstream::client {
namespace {

constexpr uint64_t kAlignment = 256;
// Each region doubles the arena, within these bounds, so that few are needed.
constexpr uint64_t kMinGrowth = uint64_t{16} << 20U;
constexpr uint64_t kMaxGrowth = uint64_t{2} << 30U;

}  // namespace

Arena::Arena(AddRegion add_region, std::shared_ptr<Gpu> gpu)
    : add_region_(std::move(add_region)), gpu_(std::move(gpu)) {}

absl::StatusOr<Slot> Arena::Take(uint64_t bytes, absl::Time deadline) {
  bytes = std::max((bytes + kAlignment - 1) / kAlignment, uint64_t{1}) * kAlignment;
  const absl::MutexLock lock(mutex_);
  // One fence serves many slots, and has usually passed by the time that they are needed.
  KETSTREAM_TRY(Collect(gpu_ == nullptr ? 0 : total_bytes_ / 4));
  while (true) {
    if (const std::optional<Slot> slot = Cut(bytes)) return *slot;
    KETSTREAM_TRY(Collect(0));
    if (fenced_.empty() || !fenced_.front().fence->Passed()) {
      // More memory wouldn't help a consumer that is this far behind.
      const bool behind = fenced_bytes_ >= std::max(bytes, total_bytes_ / 2);
      if (!behind) {
        absl::Status grown = Grow(bytes, deadline);
        if (grown.ok()) continue;
        if (fenced_.empty()) return grown;
      }
      KETSTREAM_TRY(fenced_.front().fence->Wait());
    }
    FreeOldestFenced();
  }
}

void Arena::Give(const Slot& slot) {
  const absl::MutexLock lock(given_mutex_);
  given_.push_back(slot);
  given_bytes_ += slot.bytes;
  taken_bytes_ -= slot.bytes;
}

uint64_t Arena::taken_bytes() const {
  const absl::MutexLock lock(given_mutex_);
  return taken_bytes_;
}

std::optional<Slot> Arena::Cut(uint64_t bytes) {
  const auto found =
      std::ranges::find_if(free_, [&](const auto& each) { return each.second.bytes >= bytes; });
  if (found == free_.end()) return std::nullopt;
  Slot slot = free_.extract(found).mapped();
  if (slot.bytes > bytes) {
    Free({slot.region_id, slot.offset + bytes, slot.bytes - bytes, slot.data + bytes});
  }
  slot.bytes = bytes;
  const absl::MutexLock lock(given_mutex_);
  taken_bytes_ += bytes;
  return slot;
}

void Arena::Free(Slot slot) {
  if (const auto after = free_.extract({slot.region_id, slot.offset + slot.bytes})) {
    slot.bytes += after.mapped().bytes;
  }
  const auto next = free_.lower_bound({slot.region_id, slot.offset});
  if (next != free_.begin()) {
    Slot& before = std::prev(next)->second;
    if (before.region_id == slot.region_id && before.offset + before.bytes == slot.offset) {
      before.bytes += slot.bytes;
      return;
    }
  }
  free_.emplace_hint(next, std::pair(slot.region_id, slot.offset), slot);
}

absl::Status Arena::Collect(uint64_t min_bytes) {
  // Held while the fence is recorded, so that it comes after the return of every slot that it
  // covers.
  const absl::MutexLock lock(given_mutex_);
  if (given_.empty() || given_bytes_ < min_bytes) return absl::OkStatus();
  if (gpu_ == nullptr) {
    for (const Slot& slot : given_) Free(slot);
  } else {
    KETSTREAM_LET(fence, gpu_->RecordFence());
    fenced_.push_back({std::move(fence), given_});
    fenced_bytes_ += given_bytes_;
  }
  given_.clear();
  given_bytes_ = 0;
  return absl::OkStatus();
}

void Arena::FreeOldestFenced() {
  for (const Slot& slot : fenced_.front().slots) {
    Free(slot);
    fenced_bytes_ -= slot.bytes;
  }
  fenced_.pop_front();
}

absl::Status Arena::Grow(uint64_t bytes, absl::Time deadline) {
  uint64_t slots = std::max<uint64_t>(std::clamp(total_bytes_, kMinGrowth, kMaxGrowth) / bytes, 1);
  absl::StatusOr<MappedRegion> region = add_region_(slots * bytes, deadline);
  while (absl::IsResourceExhausted(region.status()) && slots > 1) {
    slots /= 2;
    region = add_region_(slots * bytes, deadline);
  }
  if (!region.ok()) return region.status();
  total_bytes_ += region->bytes;
  Free({region->id, 0, region->bytes, region->data.get()});
  regions_.push_back(*std::move(region));
  return absl::OkStatus();
}

}  // namespace ketstream::client
