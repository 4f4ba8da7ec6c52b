// Admits all that takes an engine's memory, allocates it, and keeps blocks for batches to reuse.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "server/runtime/budget.h"
#include "server/runtime/device.h"

namespace ketstream::server {

// A batch reserves its host and device memory together, so no two batches wait on each other. One
// that doesn't fit waits for other batches, but never for regions or references. Users take
// turns among the waiters.
//
// Freeing, every callback, and allocating for all but ReserveNow run on the pool's two threads. One
// takes only small blocks, so that none waits while gigabytes are pinned. The pool must outlive the
// memory that it hands out.
class MemoryPool {
 public:
  using OnGrant = absl::AnyInvocable<void(absl::StatusOr<Grant>) &&>;
  using OnRegion = absl::AnyInvocable<void(absl::StatusOr<Region>) &&>;

  struct Limits : Budget::Limits {
    // A cached block that nothing has used for this long is freed, unless a GPU is busy.
    absl::Duration keep_idle = absl::Seconds(5);
  };

  struct Answer {
    Ticket ticket;
    // Set if cached blocks would do. The callback is then never called.
    std::optional<Grant> grant;
  };

  struct Usage {
    Bytes batches;
    Bytes references;
    Bytes regions;
    Bytes cached;
    uint64_t waiting = 0;
  };

  MemoryPool(Device& device, const Limits& limits);
  ~MemoryPool();

  // Reserve never blocks. It fails as too_large if the need can never be met, and here or through
  // `later` as out_of_memory if regions, references or other programs hold the memory.
  absl::StatusOr<Answer> Reserve(const Need& need, absl::FunctionRef<std::string()> purpose,
                                 OnGrant later, UserKey user = 0);

  // Whether the need is within the limits, whatever holds memory now.
  bool CouldFit(const Need& need) const;

  // For a caller that may allocate on its own thread. Empty unless the memory is free at once.
  std::optional<Grant> ReserveNow(const Need& need);

  // Drops a reservation's callback, unless it is already being served.
  void Cancel(Ticket ticket);

  // Doesn't wait for batches to give memory back.
  void AllocateRegion(RegionKind kind, uint64_t bytes, OnRegion done);

  Usage usage() const;

 private:
  using Task = absl::AnyInvocable<void() &&>;
  struct Allocator {
    std::deque<Task> tasks;
    bool stopping = false;
    absl::CondVar posted;
  };
  struct Waiter {
    Ticket ticket;
    Need need;
    OnGrant done;
    UserKey user;
  };
  struct CachedBlock {
    Memory memory;
    absl::Time since;
  };
  struct Cache {
    uint64_t bytes = 0;
    // By size, and within a size from the oldest to the newest.
    std::multimap<uint64_t, CachedBlock> blocks;
  };

  void Stop();
  void Serve(Allocator& allocator);
  void Post(bool is_quick, Task task) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Hands the waiters that fit now, or that no longer can, to the threads.
  void Admit() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsCached(const Bytes& size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Charges the budget, and returns such cached blocks as there are.
  PerSpace<Memory> Charge(const Budget::Claim& claim, Use use)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Allocates the blocks that are missing, and makes them all come back when they are dropped.
  absl::StatusOr<Grant> Lend(const Budget::Claim& claim, Grant grant);
  void Return(Space space, const Budget::Claim& claim, Memory block);
  absl::StatusOr<Region> MakeRegion(RegionKind kind, uint64_t bytes);
  void FreeRegion(Space space, uint64_t bytes, Memory owner);

  // Frees cached blocks: those idle since before `idle_since`, then others until the budget holds.
  void Evict(absl::Time idle_since);
  // Calls `allocate` with room made for it, and once more with an empty cache if memory runs out.
  template <typename Allocate>
  auto WithRoom(Space space, uint64_t bytes, Allocate allocate) -> decltype(allocate());

  Device& device_;
  const Limits limits_;

  mutable absl::Mutex mutex_;
  Budget budget_ ABSL_GUARDED_BY(mutex_);
  PerSpace<Cache> caches_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  // What the first waiter waits for.
  std::optional<Budget::Claim> first_ ABSL_GUARDED_BY(mutex_);
  Ticket next_ticket_ ABSL_GUARDED_BY(mutex_) = 1;
  // The two allocators are under the mutex too.
  Allocator quick_;
  Allocator slow_;
  std::jthread slow_thread_;
  std::jthread quick_thread_;
};

}  // namespace ketstream::server
