// An engine's memory budget, and the blocks that its batches reuse.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <optional>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "server/engine/device.h"

namespace ketstream::server {

// A batch reserves its host and device memory together, so no two batches wait on each other. One
// that doesn't fit waits. Later ones may overtake it, but only within what it leaves of the budget,
// so that it neither stalls them nor starves.
//
// Everything slow, and every callback, runs on the pool's own thread. The pool must outlive the
// memory that it hands out.
class MemoryPool {
 public:
  using Lease = PerSpace<Memory>;
  using Ticket = uint64_t;
  using OnLease = absl::AnyInvocable<void(absl::StatusOr<Lease>) &&>;
  using OnRegion = absl::AnyInvocable<void(absl::StatusOr<Region>) &&>;

  // A reference's memory lasts as long as its client likes, so no batch waits for it.
  enum class Use : uint8_t { kBatch, kReference };

  struct Usage {
    Bytes batches;
    Bytes references;
    Bytes regions;
    Bytes cached;
    uint64_t waiting = 0;
  };

  // A cached block that nothing has used for `keep_idle` is freed.
  MemoryPool(Device& device, Bytes budget, absl::Duration keep_idle);
  ~MemoryPool();

  // What a reservation of `bytes` takes from the budget: at least a page, and at most a quarter
  // more, so that similar batches can reuse each other's blocks.
  static uint64_t BlockSize(uint64_t bytes);

  // Succeeds only if cached blocks will do, so it is always quick.
  std::optional<Lease> TryReserve(Bytes need, Use use = Use::kBatch);

  // `done` gets an error if `need` is more than `room()`, or if the memory isn't really there.
  Ticket Reserve(Bytes need, OnLease done, Use use = Use::kBatch);

  // Drops a reservation's callback, unless it is already being served.
  void Cancel(Ticket ticket);

  // Doesn't wait for batches to give memory back.
  void AllocateRegion(RegionKind kind, uint64_t bytes, OnRegion done);

  Usage usage() const;

  // What regions and references leave of the budget.
  Bytes room() const;

 private:
  struct Claim {
    Ticket ticket;
    Bytes size;
    Use use;
  };
  struct Waiter : Claim {
    OnLease done;
  };
  struct CachedBlock {
    Memory memory;
    absl::Time since;
  };
  struct Account {
    uint64_t batches = 0;
    uint64_t references = 0;
    uint64_t regions = 0;
    uint64_t cached = 0;
    std::map<Ticket, uint64_t> leases;
    // By size, and within a size from the oldest to the newest.
    std::multimap<uint64_t, CachedBlock> cache;

    uint64_t lasting() const { return references + regions; }
  };
  using Task = absl::AnyInvocable<void() &&>;

  void Work();
  Task NextTask() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayGrant(Ticket ticket, Bytes size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckRoom(Bytes size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Charges the budget, and returns such cached blocks as there are.
  Lease Charge(const Claim& claim) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<Lease> Complete(const Claim& claim, Lease blocks);
  Lease Lend(const Claim& claim, Lease blocks);
  void Return(Space space, const Claim& claim, Memory block);
  absl::StatusOr<Region> MakeRegion(RegionKind kind, uint64_t bytes);

  // Frees cached blocks: those idle since before `idle_since`, then others until the budget holds.
  void Evict(absl::Time idle_since);
  // Calls `allocate` with room made for it, and once more with an empty cache if memory runs out.
  template <typename Allocate>
  auto WithRoom(Space space, uint64_t bytes, Allocate allocate) -> decltype(allocate());

  Device& device_;
  const Bytes budget_;
  const absl::Duration keep_idle_;

  mutable absl::Mutex mutex_;
  PerSpace<Account> accounts_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
  std::deque<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  Ticket next_ticket_ ABSL_GUARDED_BY(mutex_) = 1;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::CondVar changed_;
  std::jthread thread_;
};

}  // namespace ketstream::server
