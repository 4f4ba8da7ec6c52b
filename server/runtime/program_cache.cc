#include "server/runtime/program_cache.h"

#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "server/runtime/turns.h"

namespace ketstream::server {
namespace {

// Each value of an option such as alpha makes another, and they are quickly made again.
constexpr size_t kMostQuickPrograms = 256;

absl::Status BeyondBudget(uint64_t bytes, uint64_t budget) {
  return Error({.cause = Cause::kTooLarge, .bytes_needed = bytes, .bytes_limit = budget},
               std::format("the circuit needs {} bytes and the limit is {} (--circuit_memory)",
                           bytes, budget));
}

}  // namespace

ProgramCache::ProgramCache(const Limits& limits) : limits_(limits), texts_(limits.bytes / 4) {}

ProgramCache::~ProgramCache() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

absl::Status ProgramCache::CheckSize(uint64_t bytes) const {
  if (bytes > kMaxCircuitBytes) {
    return Error(
        {.cause = Cause::kTooLarge, .bytes_needed = bytes, .bytes_limit = kMaxCircuitBytes},
        std::format("the circuit has {} bytes and the limit is {}", bytes, kMaxCircuitBytes));
  }
  return bytes > limits_.bytes ? BeyondBudget(bytes, limits_.bytes) : absl::OkStatus();
}

absl::StatusOr<ProgramCache::Text> ProgramCache::NewText(uint64_t bytes,
                                                         absl::AnyInvocable<void()> retry) {
  ABSL_RETURN_IF_ERROR(CheckSize(bytes));
  if (bytes <= kLongestShortText) {
    texts_.Charge(bytes);
  } else if (!texts_.TryCharge(bytes, std::move(retry))) {
    return nullptr;
  }
  return std::make_unique<ProgramText>(texts_, bytes, ProgramText::Form::kCircuit);
}

absl::StatusOr<ProgramCache::Text> ProgramCache::TextOf(std::string_view serialized,
                                                        ProgramText::Form form) {
  ABSL_RETURN_IF_ERROR(CheckSize(serialized.size()));
  texts_.Charge(serialized.size());
  auto text = std::make_unique<ProgramText>(texts_, serialized.size(), form);
  text->Append(serialized);
  return text;
}

ProgramCache::Usage ProgramCache::usage() const {
  const uint64_t text_bytes = texts_.used();
  const absl::MutexLock lock(mutex_);
  return {text_bytes + program_bytes_, orders_compiled_};
}

std::shared_ptr<const kernels::Program> ProgramCache::Find(std::string_view key) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->program;
}

ProgramCache::Result ProgramCache::CompileNow(std::string_view key,
                                              const kernels::Request& request) {
  ABSL_ASSIGN_OR_RETURN(auto program, kernels::Compile(request, limits_.plan));
  const uint64_t bytes = BytesOf(*program) + key.size();
  if (request.circuit != nullptr && bytes > limits_.bytes)
    return BeyondBudget(bytes, limits_.bytes);
  const absl::MutexLock lock(mutex_);
  MakeRoom(bytes);
  return Keep({std::string(key), std::move(program), bytes, true});
}

void ProgramCache::CompileLater(Order order) {
  const absl::MutexLock lock(mutex_);
  std::deque<Order>& queue = order.is_short ? short_orders_ : long_orders_;
  std::jthread& thread = threads_.at(order.is_short ? 0 : 1);
  if (!thread.joinable()) thread = std::jthread(&ProgramCache::Serve, this, std::ref(queue));
  const auto place = PlaceInTurn(queue, order.user);
  queue.insert(place, std::move(order));
}

void ProgramCache::Serve(std::deque<Order>& queue) {
  const auto has_news = [&]()
                            ABSL_NO_THREAD_SAFETY_ANALYSIS { return stopping_ || !queue.empty(); };
  while (true) {
    absl::ReleasableMutexLock lock(mutex_, absl::Condition(&has_news));
    if (queue.empty()) return;
    Order order = std::move(queue.front());
    queue.pop_front();
    lock.Release();
    if (!order.wanted.expired()) order.done(FindOrCompile(order));
  }
}

ProgramCache::Result ProgramCache::FindOrCompile(Order& order) {
  Text text = std::move(order.text);
  // An equal text may have been ahead of this one in the queue.
  std::string digest = text->Digest();
  if (std::shared_ptr<const kernels::Program> known = Find(digest)) return known;
  ABSL_ASSIGN_OR_RETURN(auto request, order.read(*text, limits_.plan.compile_bytes));
  text.reset();
  ABSL_ASSIGN_OR_RETURN(auto program, kernels::Compile(request, limits_.plan));
  request = {};

  const uint64_t bytes = BytesOf(*program);
  const absl::MutexLock lock(mutex_);
  ++orders_compiled_;
  ABSL_RETURN_IF_ERROR(AwaitRoom(bytes, order));
  last_order_kept_ = absl::Now();
  return Keep({std::move(digest), std::move(program), bytes});
}

std::shared_ptr<const kernels::Program> ProgramCache::Keep(Entry entry) {
  if (const auto found = by_key_.find(entry.key); found != by_key_.end())
    return found->second->program;
  program_bytes_ += entry.bytes;
  quick_programs_ += entry.is_quick ? 1 : 0;
  const auto added = entries_.insert(entries_.end(), std::move(entry));
  by_key_.emplace(added->key, added);
  return added->program;
}

absl::Status ProgramCache::AwaitRoom(uint64_t bytes, const Order& order) {
  if (bytes > limits_.bytes) return BeyondBudget(bytes, limits_.bytes);
  // Streams and workers let go of a program without telling anyone, so this polls.
  while (!MakeRoom(bytes)) {
    if (order.wanted.expired() ||
        absl::Now() - std::max(order.placed, last_order_kept_) > limits_.patience ||
        mutex_.AwaitWithTimeout(absl::Condition(&stopping_), absl::Milliseconds(1))) {
      return Error(
          {.cause = Cause::kOutOfMemory, .bytes_needed = bytes, .bytes_limit = limits_.bytes},
          std::format("the circuit needs {} bytes, but those in use have held {} of {} "
                      "(--circuit_memory) for {}",
                      bytes, program_bytes_, limits_.bytes,
                      absl::FormatDuration(limits_.patience)));
    }
  }
  return absl::OkStatus();
}

bool ProgramCache::MakeRoom(uint64_t bytes) {
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const bool lacks_room = program_bytes_ + bytes > limits_.bytes;
    if (!lacks_room && quick_programs_ < kMostQuickPrograms) break;
    if (entry->program.use_count() > 1 || !(lacks_room || entry->is_quick)) {
      ++entry;
      continue;
    }
    quick_programs_ -= entry->is_quick ? 1 : 0;
    program_bytes_ -= entry->bytes;
    by_key_.erase(entry->key);
    entry = entries_.erase(entry);
  }
  return program_bytes_ + bytes <= limits_.bytes;
}

}  // namespace ketstream::server
