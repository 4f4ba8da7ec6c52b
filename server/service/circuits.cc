#include "server/service/circuits.h"

#include <format>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "kernels/encodings.h"
#include "server/service/circuit_wire.h"
#include "server/service/wire.h"

namespace ketstream::server {
namespace {

// It takes some milliseconds to compile.
constexpr uint64_t kLongestShortText = uint64_t{64} << 10U;

v1::Batch HeaderIn(const CircuitText& text) {
  v1::Batch header;
  CHECK(header.ParseFromString(text.bytes()));
  return header;
}

bool IsShort(const CircuitText& text) {
  if (text.bytes().size() > kLongestShortText) return false;
  if (text.form() == CircuitText::Form::kCircuit) return true;
  const v1::Encoding encoding = HeaderIn(text).encoding();
  // The gates of an encoding that is too wide for states grow with its qubits and repetitions.
  return encoding.reps() <= 8 && int64_t{std::max(encoding.reps(), 2)} * encoding.qubits() <= 2048;
}

absl::StatusOr<kernels::Request> RequestIn(const CircuitText& text, uint64_t memory) {
  if (text.form() == CircuitText::Form::kEncoding) return RequestOf(HeaderIn(text));
  ABSL_ASSIGN_OR_RETURN(auto source, ParseCircuit(text.bytes(), memory));
  return kernels::Request{.circuit =
                              std::make_shared<const kernels::circuit::Circuit>(std::move(source))};
}

absl::Status BeyondBudget(uint64_t bytes, uint64_t budget) {
  return Error({.cause = Cause::kTooLarge, .bytes_needed = bytes, .bytes_limit = budget},
               std::format("the circuit needs {} bytes and the limit is {} (--circuit_memory)",
                           bytes, budget));
}

}  // namespace

Circuits::Circuits(const Limits& limits, Metrics& metrics)
    : budget_(limits.circuit_bytes),
      patience_(limits.stall_timeout),
      limits_(limits.plan),
      metrics_(metrics),
      texts_(budget_ / 4, metrics),
      threads_{std::jthread(&Circuits::Serve, this, std::ref(short_texts_)),
               std::jthread(&Circuits::Serve, this, std::ref(long_texts_))} {}

Circuits::~Circuits() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

absl::Status Circuits::CheckSize(uint64_t bytes) const {
  if (bytes > kMaxCircuitBytes) {
    return Error(
        {.cause = Cause::kTooLarge, .bytes_needed = bytes, .bytes_limit = kMaxCircuitBytes},
        std::format("the circuit has {} bytes and the limit is {}", bytes, kMaxCircuitBytes));
  }
  return bytes > budget_ ? BeyondBudget(bytes, budget_) : absl::OkStatus();
}

absl::StatusOr<Circuits::Text> Circuits::NewText(uint64_t bytes, absl::AnyInvocable<void()> retry) {
  ABSL_RETURN_IF_ERROR(CheckSize(bytes));
  if (bytes <= kLongestShortText) {
    texts_.Charge(bytes);
  } else if (!texts_.TryCharge(bytes, std::move(retry))) {
    return nullptr;
  }
  return std::make_unique<CircuitText>(texts_, bytes, CircuitText::Form::kCircuit);
}

absl::StatusOr<Circuits::Text> Circuits::TextOf(std::string_view serialized,
                                                CircuitText::Form form) {
  ABSL_RETURN_IF_ERROR(CheckSize(serialized.size()));
  texts_.Charge(serialized.size());
  auto text = std::make_unique<CircuitText>(texts_, serialized.size(), form);
  text->Append(serialized);
  return text;
}

std::shared_ptr<const kernels::Program> Circuits::Find(CircuitText& text) {
  const std::string& digest = text.Digest();
  const absl::MutexLock lock(mutex_);
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->program;
}

void Circuits::Compile(Text text, std::weak_ptr<void> wanted,
                       absl::AnyInvocable<void(Result)> done) {
  std::deque<Order>& queue = IsShort(*text) ? short_texts_ : long_texts_;
  const absl::MutexLock lock(mutex_);
  queue.push_back({std::move(text), std::move(wanted), std::move(done), absl::Now()});
}

void Circuits::Serve(std::deque<Order>& queue) {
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

Circuits::Result Circuits::FindOrCompile(Order& order) {
  Text text = std::move(order.text);
  // An equal text may have been ahead of this one in the queue.
  if (std::shared_ptr<const kernels::Program> known = Find(*text)) return known;
  const std::string digest = text->Digest();
  ABSL_ASSIGN_OR_RETURN(auto request, RequestIn(*text, limits_.compile_bytes));
  text.reset();
  ABSL_ASSIGN_OR_RETURN(auto program, kernels::Compile(request, limits_));
  request = {};
  metrics_.CountCompiled();
  const uint64_t bytes = BytesOf(*program);
  const absl::MutexLock lock(mutex_);
  ABSL_RETURN_IF_ERROR(AwaitRoom(bytes, order));
  used_ += bytes;
  metrics_.AddCircuitBytes(static_cast<int64_t>(bytes));
  last_added_ = absl::Now();
  by_digest_[digest] = entries_.insert(entries_.end(), {digest, program, bytes});
  return program;
}

absl::Status Circuits::AwaitRoom(uint64_t bytes, const Order& order) {
  if (bytes > budget_) return BeyondBudget(bytes, budget_);
  // Streams and workers let go of a program without telling anyone, so this polls.
  while (!MakeRoom(bytes)) {
    if (order.wanted.expired() || absl::Now() - std::max(order.placed, last_added_) > patience_ ||
        mutex_.AwaitWithTimeout(absl::Condition(&stopping_), absl::Milliseconds(1))) {
      return Error({.cause = Cause::kOutOfMemory, .bytes_needed = bytes, .bytes_limit = budget_},
                   std::format("the circuit needs {} bytes, but those in use have held {} of {} "
                               "(--circuit_memory) for {}",
                               bytes, used_, budget_, absl::FormatDuration(patience_)));
    }
  }
  return absl::OkStatus();
}

bool Circuits::MakeRoom(uint64_t bytes) {
  for (auto entry = entries_.begin(); entry != entries_.end() && used_ + bytes > budget_;) {
    if (entry->program.use_count() > 1) {
      ++entry;
      continue;
    }
    used_ -= entry->bytes;
    metrics_.AddCircuitBytes(-static_cast<int64_t>(entry->bytes));
    by_digest_.erase(entry->digest);
    entry = entries_.erase(entry);
  }
  return used_ + bytes <= budget_;
}

}  // namespace ketstream::server
