#include "server/engine/memory_pool.h"

#include <algorithm>
#include <bit>
#include <format>
#include <vector>

#include "absl/time/clock.h"
#include "kernels/error.h"

namespace ketstream::server {
namespace {

Bytes BlockSizes(Bytes need) {
  return {MemoryPool::BlockSize(need.host), MemoryPool::BlockSize(need.device)};
}

absl::Status NoRoom(Space space, uint64_t needed, uint64_t left, std::string_view holders) {
  return Error({.cause = Cause::kOutOfMemory, .bytes_needed = needed, .bytes_limit = left},
               std::format("needs {} bytes of {} memory, and {} leave {} of the budget "
                           "(--{}_memory)",
                           needed, NameOf(space), holders, left, NameOf(space)));
}

}  // namespace

MemoryPool::MemoryPool(Device& device, Bytes budget, absl::Duration keep_idle)
    : device_(device), budget_(budget), keep_idle_(keep_idle), thread_(&MemoryPool::Work, this) {}

MemoryPool::~MemoryPool() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  changed_.Signal();
}

uint64_t MemoryPool::BlockSize(uint64_t bytes) {
  return RoundUp(bytes, std::max<uint64_t>(4096, std::bit_floor(bytes) / 4));
}

std::optional<MemoryPool::Lease> MemoryPool::TryReserve(Bytes need, Use use) {
  const Bytes size = BlockSizes(need);
  absl::ReleasableMutexLock lock(mutex_);
  for (const Space space : kSpaces) {
    if (size[space] > 0 && !accounts_[space].cache.contains(size[space])) return std::nullopt;
  }
  const Claim claim = {next_ticket_++, size, use};
  if (!MayGrant(claim.ticket, size)) return std::nullopt;
  Lease blocks = Charge(claim);
  lock.Release();
  return Lend(claim, std::move(blocks));
}

MemoryPool::Ticket MemoryPool::Reserve(Bytes need, OnLease done, Use use) {
  const absl::MutexLock lock(mutex_);
  waiters_.push_back({{next_ticket_, BlockSizes(need), use}, std::move(done)});
  changed_.Signal();
  return next_ticket_++;
}

void MemoryPool::Cancel(Ticket ticket) {
  std::list<Waiter> dropped;  // Destroyed after the lock is released.
  const absl::MutexLock lock(mutex_);
  const auto found = std::ranges::find(waiters_, ticket, &Waiter::ticket);
  if (found == waiters_.end()) return;
  dropped.splice(dropped.end(), waiters_, found);
  changed_.Signal();
}

void MemoryPool::AllocateRegion(RegionKind kind, uint64_t bytes, OnRegion done) {
  const absl::MutexLock lock(mutex_);
  tasks_.emplace_back([this, kind, bytes, done = std::move(done)]() mutable {
    std::move(done)(MakeRegion(kind, bytes));
  });
  changed_.Signal();
}

MemoryPool::Usage MemoryPool::usage() const {
  const absl::MutexLock lock(mutex_);
  Usage usage = {.waiting = waiters_.size()};
  for (const Space space : kSpaces) {
    usage.batches[space] = accounts_[space].batches;
    usage.references[space] = accounts_[space].references;
    usage.regions[space] = accounts_[space].regions;
    usage.cached[space] = accounts_[space].cached;
  }
  return usage;
}

Bytes MemoryPool::room() const {
  const absl::MutexLock lock(mutex_);
  return {budget_.host - accounts_.host.lasting(), budget_.device - accounts_.device.lasting()};
}

void MemoryPool::Work() {
  absl::Time next_eviction = absl::Now();
  while (true) {
    Task task;
    {
      const absl::MutexLock lock(mutex_);
      task = NextTask();
      if (!task && stopping_) return;
      if (!task) changed_.WaitWithDeadline(&mutex_, next_eviction);
    }
    if (task) std::move(task)();
    if (const absl::Time now = absl::Now(); now >= next_eviction) {
      Evict(now - keep_idle_);
      next_eviction = now + std::max(keep_idle_ / 4, absl::Milliseconds(10));
    }
  }
}

MemoryPool::Task MemoryPool::NextTask() {
  if (!tasks_.empty()) {
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }
  for (auto each = waiters_.begin(); each != waiters_.end(); ++each) {
    const absl::Status status = CheckRoom(each->size);
    if (status.ok() && !MayGrant(each->ticket, each->size)) continue;
    Waiter waiter = std::move(*each);
    waiters_.erase(each);
    Lease blocks = status.ok() ? Charge(waiter) : Lease{};
    return [this, status, waiter = std::move(waiter), blocks = std::move(blocks)]() mutable {
      std::move(waiter.done)(status.ok() ? Complete(waiter, std::move(blocks)) : status);
    };
  }
  return nullptr;
}

bool MemoryPool::MayGrant(Ticket ticket, Bytes size) const {
  return std::ranges::all_of(kSpaces, [&](Space space) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    if (size[space] == 0) return true;
    const Account& account = accounts_[space];
    const uint64_t room = budget_[space] - account.lasting();
    if (account.batches + size[space] > room) return false;
    if (waiters_.empty() || waiters_.front().ticket >= ticket) return true;
    const Waiter& first = waiters_.front();
    uint64_t claimed = first.size[space] + size[space];
    for (auto lease = account.leases.upper_bound(first.ticket); lease != account.leases.end();
         ++lease) {
      claimed += lease->second;
    }
    return claimed <= room;
  });
}

absl::Status MemoryPool::CheckRoom(Bytes size) const {
  for (const Space space : kSpaces) {
    const uint64_t left = budget_[space] - accounts_[space].lasting();
    if (size[space] > left)
      return NoRoom(space, size[space], left, "workspaces and Gram references");
  }
  return absl::OkStatus();
}

MemoryPool::Lease MemoryPool::Charge(const Claim& claim) {
  const Bytes& size = claim.size;
  Lease blocks;
  for (const Space space : kSpaces) {
    if (size[space] == 0) continue;
    Account& account = accounts_[space];
    if (claim.use == Use::kReference) {
      account.references += size[space];
    } else {
      account.batches += size[space];
      account.leases.emplace(claim.ticket, size[space]);
    }
    const auto [oldest, end] = account.cache.equal_range(size[space]);
    if (oldest == end) continue;
    blocks[space] = std::move(account.cache.extract(std::prev(end)).mapped().memory);
    account.cached -= size[space];
  }
  return blocks;
}

absl::StatusOr<MemoryPool::Lease> MemoryPool::Complete(const Claim& claim, Lease blocks) {
  const Bytes& size = claim.size;
  absl::Status status;
  for (const Space space : kSpaces) {
    if (size[space] == 0 || blocks[space] != nullptr || !status.ok()) continue;
    absl::StatusOr<Memory> block =
        WithRoom(space, size[space], [&] { return device_.Allocate(space, size[space]); });
    status = block.status();
    if (block.ok()) blocks[space] = *std::move(block);
  }
  // Dropping the lease after a failure gives back the charge.
  Lease lease = Lend(claim, std::move(blocks));
  if (!status.ok()) return status;
  return lease;
}

MemoryPool::Lease MemoryPool::Lend(const Claim& claim, Lease blocks) {
  Lease lease;
  for (const Space space : kSpaces) {
    if (claim.size[space] == 0) continue;
    std::byte* data = blocks[space].get();
    lease[space] =
        Memory(data, [this, space, claim, block = std::move(blocks[space])](
                         std::byte* /*data*/) mutable { Return(space, claim, std::move(block)); });
  }
  return lease;
}

void MemoryPool::Return(Space space, const Claim& claim, Memory block) {
  const absl::MutexLock lock(mutex_);
  Account& account = accounts_[space];
  const uint64_t size = claim.size[space];
  (claim.use == Use::kReference ? account.references : account.batches) -= size;
  account.leases.erase(claim.ticket);
  if (block != nullptr) {
    account.cache.emplace(size, CachedBlock{std::move(block), absl::Now()});
    account.cached += size;
  }
  if (!waiters_.empty()) changed_.Signal();
}

absl::StatusOr<Region> MemoryPool::MakeRegion(RegionKind kind, uint64_t bytes) {
  const Space space = SpaceOf(kind);
  {
    const absl::MutexLock lock(mutex_);
    Account& account = accounts_[space];
    const uint64_t left = budget_[space] - account.lasting() - account.batches;
    if (bytes > left) return NoRoom(space, bytes, left, "workspaces and batches");
    account.regions += bytes;
  }
  const auto refund = [this, space, bytes] {
    const absl::MutexLock lock(mutex_);
    accounts_[space].regions -= bytes;
  };
  absl::StatusOr<Region> region =
      WithRoom(space, bytes, [&] { return device_.AllocateRegion(kind, bytes); });
  if (!region.ok()) {
    refund();
    return region;
  }
  // Whichever thread uses the region last hands it to this one to free.
  Memory& data = region->buffer.data;
  data = Memory(data.get(), [this, refund, owner = data](std::byte* /*data*/) mutable {
    const absl::MutexLock lock(mutex_);
    tasks_.emplace_back([refund, owner = std::move(owner)]() mutable {
      owner.reset();
      refund();
    });
    changed_.Signal();
  });
  return region;
}

void MemoryPool::Evict(absl::Time idle_since) {
  std::vector<Memory> evicted;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  for (const Space space : kSpaces) {
    Account& account = accounts_[space];
    for (auto each = account.cache.begin(); each != account.cache.end();) {
      const bool over = account.batches + account.lasting() + account.cached > budget_[space];
      if (!over && each->second.since >= idle_since) {
        ++each;
        continue;
      }
      account.cached -= each->first;
      evicted.push_back(std::move(each->second.memory));
      each = account.cache.erase(each);
    }
  }
}

template <typename Allocate>
auto MemoryPool::WithRoom(Space space, uint64_t bytes, Allocate allocate) -> decltype(allocate()) {
  Evict(absl::InfinitePast());
  auto result = allocate();
  if (absl::IsResourceExhausted(result.status())) {
    Evict(absl::InfiniteFuture());
    result = allocate();
  }
  if (!absl::IsResourceExhausted(result.status())) return result;
  return Error(
      {.cause = Cause::kOutOfMemory, .bytes_needed = bytes},
      std::format("needs {} bytes of {} memory, and the machine has less than that free ({})",
                  bytes, NameOf(space), result.status().message()));
}

}  // namespace ketstream::server
