#include "server/runtime/memory_pool.h"

#include <algorithm>
#include <format>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/error.h"
#include "common/start_thread.h"
#include "server/runtime/turns.h"

namespace ketstream::server {
namespace {

// Pinning this much takes a few milliseconds.
constexpr uint64_t kQuickBytes = uint64_t{4} << 20U;

}  // namespace

MemoryPool::MemoryPool(Device& device, const Limits& limits)
    : device_(device), limits_(limits), budget_(limits) {
  absl::Cleanup unless_both_start = [this] { Stop(); };
  slow_thread_ = StartThread([this] { Serve(slow_); });
  quick_thread_ = StartThread([this] { Serve(quick_); });
  std::move(unless_both_start).Cancel();
}

MemoryPool::~MemoryPool() { Stop(); }

void MemoryPool::Stop() {
  // The quick thread ends first, since its last tasks may give the other one more.
  for (auto [allocator, thread] :
       {std::pair(&quick_, &quick_thread_), std::pair(&slow_, &slow_thread_)}) {
    absl::ReleasableMutexLock lock(mutex_);
    allocator->stopping = true;
    allocator->posted.Signal();
    lock.Release();
    if (thread->joinable()) thread->join();
  }
}

absl::StatusOr<MemoryPool::Answer> MemoryPool::Reserve(const Need& need,
                                                       absl::FunctionRef<std::string()> purpose,
                                                       OnGrant later, UserKey user) {
  absl::ReleasableMutexLock lock(mutex_);
  if (need.replaces != 0) budget_.TurnIntoBatch(need.replaces);
  ABSL_RETURN_IF_ERROR(budget_.CheckEver(need, purpose));
  ABSL_ASSIGN_OR_RETURN(auto choice, budget_.Choose(need));
  const Budget::Claim claim = {next_ticket_++, Budget::BlockSizes(need.choices[choice])};
  if (IsCached(claim.size) && budget_.IsFree(claim, first_)) {
    Grant grant = {choice, Charge(claim, need.use)};
    lock.Release();
    return Answer{claim.ticket, *Lend(claim, std::move(grant))};
  }
  waiters_.insert(PlaceInTurn(waiters_, user), {claim.ticket, need, std::move(later), user});
  Admit();
  return Answer{claim.ticket};
}

bool MemoryPool::CouldFit(const Need& need) const {
  const absl::MutexLock lock(mutex_);
  return budget_.CheckEver(need, [] { return std::string(); }).ok();
}

std::optional<Grant> MemoryPool::ReserveNow(const Need& need) {
  absl::ReleasableMutexLock lock(mutex_);
  const absl::StatusOr<size_t> choice = budget_.Choose(need);
  if (!choice.ok()) return std::nullopt;
  const Budget::Claim claim = {next_ticket_++, Budget::BlockSizes(need.choices[*choice])};
  if (!budget_.IsFree(claim, first_)) return std::nullopt;
  Grant charged = {*choice, Charge(claim, need.use)};
  lock.Release();
  absl::StatusOr<Grant> grant = Lend(claim, std::move(charged));
  if (!grant.ok()) return std::nullopt;
  return *std::move(grant);
}

void MemoryPool::Cancel(Ticket ticket) {
  std::list<Waiter> dropped;  // Destroyed after the lock is released.
  const absl::MutexLock lock(mutex_);
  const auto found = std::ranges::find(waiters_, ticket, &Waiter::ticket);
  if (found == waiters_.end()) return;
  dropped.splice(dropped.end(), waiters_, found);
  Admit();
}

void MemoryPool::AllocateRegion(RegionKind kind, uint64_t bytes, OnRegion done) {
  const absl::MutexLock lock(mutex_);
  // Behind the regions that are being freed, it finds their room.
  Post(bytes <= kQuickBytes && budget_.held(SpaceOf(kind)).leaving == 0,
       [this, kind, bytes, done = std::move(done)]() mutable {
         std::move(done)(MakeRegion(kind, bytes));
       });
}

MemoryPool::Usage MemoryPool::usage() const {
  const absl::MutexLock lock(mutex_);
  Usage usage = {.waiting = waiters_.size()};
  for (const Space space : kSpaces) {
    const Budget::Held& held = budget_.held(space);
    usage.batches[space] = held.batches;
    usage.references[space] = held.references;
    usage.regions[space] = held.regions + held.leaving;
    usage.cached[space] = caches_[space].bytes;
  }
  return usage;
}

void MemoryPool::Serve(Allocator& allocator) {
  absl::Time next_eviction = &allocator == &slow_ ? absl::Now() : absl::InfiniteFuture();
  while (true) {
    absl::ReleasableMutexLock lock(mutex_);
    if (allocator.tasks.empty()) {
      if (allocator.stopping) return;
      allocator.posted.WaitWithDeadline(&mutex_, next_eviction);
    }
    std::deque<Task> tasks = std::exchange(allocator.tasks, {});
    lock.Release();
    for (Task& task : tasks) std::exchange(task, nullptr)();
    if (const absl::Time now = absl::Now(); now >= next_eviction) {
      // A free waits for all that a GPU is running, and meanwhile nothing can be launched on it.
      if (usage().batches.device <= kQuickBytes) Evict(now - limits_.keep_idle);
      next_eviction = now + std::max(limits_.keep_idle / 4, absl::Milliseconds(10));
    }
  }
}

void MemoryPool::Post(bool is_quick, Task task) {
  Allocator& allocator = is_quick ? quick_ : slow_;
  allocator.tasks.push_back(std::move(task));
  allocator.posted.Signal();
}

void MemoryPool::Admit() {
  first_.reset();
  for (auto each = waiters_.begin(); each != waiters_.end();) {
    const absl::StatusOr<size_t> choice = budget_.Choose(each->need);
    if (!choice.ok()) {
      Post(true, [status = choice.status(), done = std::move(each->done)]() mutable {
        std::move(done)(status);
      });
      each = waiters_.erase(each);
      continue;
    }
    const Budget::Claim claim = {each->ticket, Budget::BlockSizes(each->need.choices[*choice])};
    if (!budget_.IsFree(claim, first_)) {
      first_ = first_.value_or(claim);
      ++each;
      continue;
    }
    const bool is_quick =
        IsCached(claim.size) || std::max(claim.size.host, claim.size.device) <= kQuickBytes;
    Post(is_quick, [this, claim, grant = Grant{*choice, Charge(claim, each->need.use)},
                    done = std::move(each->done)]() mutable {
      std::move(done)(Lend(claim, std::move(grant)));
    });
    each = waiters_.erase(each);
  }
}

bool MemoryPool::IsCached(const Bytes& size) const {
  return (size.host == 0 || caches_.host.blocks.contains(size.host)) &&
         (size.device == 0 || caches_.device.blocks.contains(size.device));
}

PerSpace<Memory> MemoryPool::Charge(const Budget::Claim& claim, Use use) {
  budget_.Charge(claim, use);
  PerSpace<Memory> blocks;
  for (const Space space : kSpaces) {
    Cache& cache = caches_[space];
    const auto [oldest, end] = cache.blocks.equal_range(claim.size[space]);
    if (oldest == end) continue;
    blocks[space] = std::move(cache.blocks.extract(std::prev(end)).mapped().memory);
    cache.bytes -= claim.size[space];
  }
  return blocks;
}

absl::StatusOr<Grant> MemoryPool::Lend(const Budget::Claim& claim, Grant grant) {
  absl::Status status;
  for (const Space space : kSpaces) {
    const uint64_t size = claim.size[space];
    if (size == 0) continue;
    Memory block = std::move(grant.blocks[space]);
    if (block == nullptr && status.ok()) {
      absl::StatusOr<Memory> made =
          WithRoom(space, size, [&] { return device_.Allocate(space, size); });
      status = made.status();
      block = std::move(made).value_or(nullptr);
    }
    std::byte* data = block.get();
    // After a failure, dropping this gives back the charge.
    grant.blocks[space] =
        Memory(data, [this, space, claim, block = std::move(block)](std::byte* /*data*/) mutable {
          Return(space, claim, std::move(block));
        });
  }
  if (!status.ok()) return status;
  return grant;
}

void MemoryPool::Return(Space space, const Budget::Claim& claim, Memory block) {
  const absl::MutexLock lock(mutex_);
  budget_.Refund(claim.ticket, space);
  if (block != nullptr) {
    caches_[space].blocks.emplace(claim.size[space], CachedBlock{std::move(block), absl::Now()});
    caches_[space].bytes += claim.size[space];
  }
  Admit();
}

absl::StatusOr<Region> MemoryPool::MakeRegion(RegionKind kind, uint64_t bytes) {
  const Space space = SpaceOf(kind);
  {
    const absl::MutexLock lock(mutex_);
    ABSL_RETURN_IF_ERROR(budget_.ChargeRegion(space, bytes));
    Admit();
  }
  absl::StatusOr<Region> region =
      WithRoom(space, bytes, [&] { return device_.AllocateRegion(kind, bytes); });
  if (!region.ok()) {
    FreeRegion(space, bytes, nullptr);
    return region;
  }
  Memory& data = region->buffer.data;
  data = Memory(data.get(), [this, space, bytes, owner = data](std::byte* /*data*/) mutable {
    FreeRegion(space, bytes, std::move(owner));
  });
  return region;
}

void MemoryPool::FreeRegion(Space space, uint64_t bytes, Memory owner) {
  const absl::MutexLock lock(mutex_);
  budget_.StartToFreeRegion(space, bytes);
  Post(false, [this, space, bytes, owner = std::move(owner)]() mutable {
    owner.reset();
    const absl::MutexLock refunding(mutex_);
    budget_.RefundRegion(space, bytes);
    Admit();
  });
}

void MemoryPool::Evict(absl::Time idle_since) {
  std::vector<Memory> evicted;  // Freed after the lock is released.
  const absl::MutexLock lock(mutex_);
  for (const Space space : kSpaces) {
    Cache& cache = caches_[space];
    for (auto each = cache.blocks.begin(); each != cache.blocks.end();) {
      const bool over = budget_.held(space).all() + cache.bytes > limits_.total[space];
      if (!over && each->second.since >= idle_since) {
        ++each;
        continue;
      }
      cache.bytes -= each->first;
      evicted.push_back(std::move(each->second.memory));
      each = cache.blocks.erase(each);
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
