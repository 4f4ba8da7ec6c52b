#include "client/cpp/src/arena.h"

#include <unistd.h>

#include <algorithm>

#include "absl/status/status_macros.h"

namespace ketstream::client {
namespace {

constexpr uint64_t kAlignment = 256;
// A region adds a quarter to the arena, or doubles one of up to this size.
constexpr uint64_t kSmallArena = uint64_t{16} << 20U;
// A larger region takes no slot that is under a sixteenth of the one that it was added for, since
// small calls would then keep it from ever being released.
constexpr uint64_t kMaxMixedBytes = uint64_t{64} << 20U;

uint64_t RoundUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace

Arena::Arena(AddRegion add_region, std::shared_ptr<Gpu> gpu, ReleaseRegion release_region)
    : add_region_(std::move(add_region)),
      release_region_(std::move(release_region)),
      gpu_(std::move(gpu)) {}

Arena::~Arena() {
  if (gpu_ == nullptr || regions_.empty()) return;
  // This fails only if the context has gone, and its work with it.
  gpu_->WaitForAll().IgnoreError();
}

absl::StatusOr<Slot> Arena::Take(uint64_t bytes, absl::Time deadline) {
  bytes = RoundUp(std::max<uint64_t>(bytes, 1), kAlignment);
  bytes = RoundUp(bytes, AlignmentFor(bytes));
  const absl::MutexLock lock(mutex_);
  // One fence serves many slots, and has usually passed by the time that they are needed.
  ABSL_RETURN_IF_ERROR(
      Collect(gpu_ == nullptr || std::exchange(overdue_, false) ? 0 : total_bytes_ / 4));
  while (true) {
    ReleaseDead();
    if (const std::optional<Slot> slot = Cut(bytes)) return *slot;
    ABSL_RETURN_IF_ERROR(Collect(0));
    if (fenced_.empty() || !fenced_.front().fence->Passed()) {
      // More memory wouldn't help a consumer that is this far behind.
      const bool behind = fenced_bytes_ >= std::max(bytes, total_bytes_ / 2);
      if (!behind) {
        absl::Status grown = Grow(bytes, deadline);
        if (grown.ok()) continue;
        if (fenced_.empty()) return grown;
      }
      ABSL_RETURN_IF_ERROR(fenced_.front().fence->Wait());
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

void Arena::WriteOff(Slot slot) {
  slot.written_off = true;
  Give(slot);
}

void Arena::Trim() {
  std::vector<Slot> unfenced;
  {
    const absl::MutexLock lock(mutex_);
    const absl::MutexLock given_lock(given_mutex_);
    if (std::exchange(overdue_, true) && gpu_ != nullptr) {
      unfenced.swap(given_);
      given_bytes_ = 0;
    }
  }
  // If the GPU has failed, the next Take will show that.
  if (!unfenced.empty() && !gpu_->WaitForAll().ok()) unfenced.clear();
  const absl::MutexLock lock(mutex_);
  for (const Slot& slot : unfenced) TakeBack(slot);
  if (gpu_ == nullptr) Collect(0).IgnoreError();  // Only a fence can fail.
  while (!fenced_.empty() && fenced_.front().fence->Passed()) FreeOldestFenced();
  Release(std::exchange(unused_, {}));
  ReleaseDead();
  unused_ = FreeRegions();
}

std::vector<uint64_t> Arena::FreeRegions() const {
  std::vector<uint64_t> ids;
  for (const MappedRegion& region : regions_) {
    const auto found = free_.find({region.id, 0});
    if (found != free_.end() && found->second.bytes == region.bytes) ids.push_back(region.id);
  }
  return ids;
}

bool Arena::Release(const std::vector<uint64_t>& regions) {
  for (const uint64_t id : regions) {
    total_bytes_ -= free_.extract({id, 0}).mapped().bytes;
    regions_.erase(std::ranges::find(regions_, id, &MappedRegion::id));
    least_.erase(id);
    release_region_(id);
  }
  if (!regions.empty()) unused_.clear();
  return !regions.empty();
}

uint64_t Arena::taken_bytes() const {
  const absl::MutexLock lock(given_mutex_);
  return taken_bytes_;
}

bool Arena::Suits(uint64_t region, uint64_t bytes) const {
  const auto found = least_.find(region);
  return found == least_.end() || bytes >= found->second;
}

uint64_t Arena::AlignmentFor(uint64_t bytes) const {
  const uint64_t page = getpagesize();
  return gpu_ == nullptr && bytes >= page ? page : kAlignment;
}

std::optional<Slot> Arena::Cut(uint64_t bytes) {
  const auto padding = [unit = AlignmentFor(bytes)](const Slot& free) {
    return RoundUp(free.offset, unit) - free.offset;
  };
  auto found = free_.begin();
  while (found != free_.end() && !(found->second.bytes >= padding(found->second) + bytes &&
                                   Suits(found->first.first, bytes)))
    ++found;
  if (found == free_.end()) return std::nullopt;
  Slot slot = free_.extract(found).mapped();
  if (const uint64_t skipped = padding(slot); skipped > 0) {
    Free({slot.region_id, slot.offset, skipped, slot.data, slot.file});
    slot = {slot.region_id, slot.offset + skipped, slot.bytes - skipped, slot.data + skipped,
            slot.file};
  }
  if (slot.bytes > bytes) {
    Free({slot.region_id, slot.offset + bytes, slot.bytes - bytes, slot.data + bytes, slot.file});
  }
  slot.bytes = bytes;
  std::erase(unused_, slot.region_id);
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
    for (const Slot& slot : given_) TakeBack(slot);
  } else {
    ABSL_ASSIGN_OR_RETURN(auto fence, gpu_->RecordFence());
    fenced_.push_back({std::move(fence), given_});
    fenced_bytes_ += given_bytes_;
  }
  given_.clear();
  given_bytes_ = 0;
  return absl::OkStatus();
}

void Arena::TakeBack(const Slot& slot) {
  if (!slot.written_off) return Free(slot);
  dead_[slot.region_id].push_back(slot);
}

void Arena::ReleaseDead() {
  for (auto each = dead_.begin(); each != dead_.end();) {
    const auto here = each++;
    const MappedRegion& region = *std::ranges::find(regions_, here->first, &MappedRegion::id);
    uint64_t dead_bytes = 0;
    uint64_t free_bytes = 0;
    for (const Slot& slot : here->second) dead_bytes += slot.bytes;
    for (const auto& [place, slot] : free_) free_bytes += place.first == region.id ? slot.bytes : 0;
    if (dead_bytes + free_bytes == region.bytes) {
      for (const Slot& slot : here->second) Free(slot);
      dead_.erase(here);
      Release({region.id});
    } else if (2 * dead_bytes >= region.bytes) {
      // New slots would keep it from being released.
      least_[region.id] = region.bytes + 1;
    }
  }
}

void Arena::FreeOldestFenced() {
  for (const Slot& slot : fenced_.front().slots) {
    TakeBack(slot);
    fenced_bytes_ -= slot.bytes;
  }
  fenced_.pop_front();
}

absl::Status Arena::Grow(uint64_t bytes, absl::Time deadline) {
  // A GPU's starts larger, since each quarter of it that is reused costs a fence.
  const uint64_t least = gpu_ != nullptr ? kSmallArena : kSmallArena / 8;
  uint64_t usable = 0;
  for (const MappedRegion& each : regions_) usable += Suits(each.id, bytes) ? each.bytes : 0;
  const uint64_t growth = std::max({usable / 4, std::min(usable, kSmallArena), least});
  uint64_t slots = std::max<uint64_t>(growth / bytes, 1);
  absl::StatusOr<MappedRegion> region = add_region_(slots * bytes, deadline);
  // In the end, free regions that are too small may be what is in the way.
  while (absl::IsResourceExhausted(region.status()) && (slots > 1 || Release(FreeRegions()))) {
    slots = std::max<uint64_t>(slots / 2, 1);
    region = add_region_(slots * bytes, deadline);
  }
  if (absl::IsResourceExhausted(region.status()) && !least_.empty()) {
    least_.clear();
    return absl::OkStatus();
  }
  if (!region.ok()) return region.status();
  if (region->bytes > kMaxMixedBytes) least_[region->id] = bytes / 16;
  total_bytes_ += region->bytes;
  Free({region->id, 0, region->bytes, region->data.get(), region->file.get()});
  regions_.push_back(*std::move(region));
  return absl::OkStatus();
}

}  // namespace ketstream::client
