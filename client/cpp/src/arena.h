// Divides a workspace's regions of one kind into slots.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/cpp/src/gpu.h"

namespace ketstream::client {

struct MappedRegion {
  uint64_t id = 0;
  uint64_t bytes = 0;
  std::shared_ptr<std::byte> data;
  // For host memory.
  Descriptor file;
};

struct Slot {
  uint64_t region_id = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  std::byte* data = nullptr;
  // The descriptor of a host region.
  int file = -1;
  bool written_off = false;
};

// The client alone decides where things go, so giving a slot back takes no message. Thread-safe.
class Arena {
 public:
  using AddRegion =
      std::function<absl::StatusOr<MappedRegion>(uint64_t bytes, absl::Time deadline)>;

  // It is told of a region once that has been unmapped.
  using ReleaseRegion = std::function<void(uint64_t id)>;

  // With a `gpu`, a slot is reused only after the work that was queued when it came back.
  Arena(AddRegion add_region, std::shared_ptr<Gpu> gpu, ReleaseRegion release_region);
  // Waits for the process's work on the GPU, if it has regions there.
  ~Arena();

  // Adds a region if need be, by `deadline`. Waits for nothing else but the process's own GPU work.
  // A host slot of a page or more is whole pages, so that it can be made copy-on-write by itself.
  absl::StatusOr<Slot> Take(uint64_t bytes, absl::Time deadline = absl::InfiniteFuture());

  // Never waits, and makes no CUDA call.
  void Give(const Slot& slot);

  // As Give, for a slot that another process may still use. It is never reused. Its memory comes
  // back with its whole region, which the server frees only when no batch uses it, and which a
  // forked child's mapping outlives.
  void WriteOff(Slot slot);

  // Releases the regions that nothing has used since the last call of this. It makes no fence,
  // since that would break the capture of a CUDA graph. If no Take has come meanwhile to fence the
  // slots that have come back, it waits for the GPU's work instead.
  void Trim();

  // Of the slots that are out.
  uint64_t taken_bytes() const;

 private:
  struct Fenced {
    std::unique_ptr<Fence> fence;
    std::vector<Slot> slots;
  };

  uint64_t AlignmentFor(uint64_t bytes) const;
  bool Suits(uint64_t region, uint64_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::optional<Slot> Cut(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Free(Slot slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Frees or fences the slots that have come back, if they have at least `min_bytes`.
  absl::Status Collect(uint64_t min_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Frees a slot that has come back, unless it is written off.
  void TakeBack(const Slot& slot) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Releases each region that has dead slots and no slot in use.
  void ReleaseDead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void FreeOldestFenced() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<uint64_t> FreeRegions() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns whether there were any.
  bool Release(const std::vector<uint64_t>& regions) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Grow(uint64_t bytes, absl::Time deadline) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const AddRegion add_region_;
  const ReleaseRegion release_region_;
  const std::shared_ptr<Gpu> gpu_;

  absl::Mutex mutex_ ABSL_ACQUIRED_BEFORE(given_mutex_);
  std::vector<MappedRegion> regions_ ABSL_GUARDED_BY(mutex_);
  // The smallest slot that each large region takes.
  std::map<uint64_t, uint64_t> least_ ABSL_GUARDED_BY(mutex_);
  // Those that were wholly free at the last Trim, and have been ever since.
  std::vector<uint64_t> unused_ ABSL_GUARDED_BY(mutex_);
  // Set by Trim, so that the next Take fences all that has come back, however little.
  bool overdue_ ABSL_GUARDED_BY(mutex_) = false;
  uint64_t total_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // By region and offset. No two are adjacent.
  std::map<std::pair<uint64_t, uint64_t>, Slot> free_ ABSL_GUARDED_BY(mutex_);
  // By region: the slots that were written off and have come back.
  std::map<uint64_t, std::vector<Slot>> dead_ ABSL_GUARDED_BY(mutex_);
  std::deque<Fenced> fenced_ ABSL_GUARDED_BY(mutex_);
  uint64_t fenced_bytes_ ABSL_GUARDED_BY(mutex_) = 0;

  mutable absl::Mutex given_mutex_;
  std::vector<Slot> given_ ABSL_GUARDED_BY(given_mutex_);
  uint64_t given_bytes_ ABSL_GUARDED_BY(given_mutex_) = 0;
  uint64_t taken_bytes_ ABSL_GUARDED_BY(given_mutex_) = 0;
};

}  // namespace ketstream::client
