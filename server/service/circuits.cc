#include "server/service/circuits.h"

#include <openssl/sha.h>

#include <format>

#include "absl/log/check.h"
#include "common/status_macros.h"
#include "kernels/encodings.h"
#include "server/service/circuit_wire.h"
#include "server/service/wire.h"

namespace ketstream::server {
namespace {

// It takes some milliseconds to compile.
constexpr uint64_t kLongestShortText = uint64_t{64} << 10U;

// Of a millisecond each, for room that a batch which has just ended still holds.
constexpr int kMostWaits = 100;

std::string DigestOf(const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return digest;
}

v1::Batch HeaderIn(const std::string& text) {
  v1::Batch header;
  CHECK(header.ParseFromString(text));
  return header;
}

bool IsShort(const std::string& text, Circuits::Form form) {
  if (text.size() > kLongestShortText) return false;
  if (form == Circuits::Form::kCircuit) return true;
  const v1::Encoding encoding = HeaderIn(text).encoding();
  return encoding.reps() <= 8 && encoding.qubits() <= 256;
}

absl::StatusOr<kernels::Request> RequestIn(const std::string& text, Circuits::Form form) {
  if (form == Circuits::Form::kCircuit) {
    KETSTREAM_LET(source, ParseCircuit(text));
    return kernels::Request{
        .circuit = std::make_shared<const kernels::circuit::Circuit>(std::move(source))};
  }
  return RequestOf(HeaderIn(text));
}

}  // namespace

Circuits::Circuits(const Limits& limits, Metrics& metrics)
    : budget_(limits.circuit_bytes),
      limits_(limits.plan),
      metrics_(metrics),
      threads_{std::jthread(&Circuits::Serve, this, std::ref(short_texts_)),
               std::jthread(&Circuits::Serve, this, std::ref(long_texts_))} {}

Circuits::~Circuits() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
}

absl::StatusOr<Circuits::Text> Circuits::NewText(uint64_t bytes) {
  if (bytes > kMaxCircuitBytes) {
    return Error(
        {.cause = Cause::kTooLarge, .bytes_needed = bytes, .bytes_limit = kMaxCircuitBytes},
        std::format("the circuit has {} bytes and the limit is {}", bytes, kMaxCircuitBytes));
  }
  {
    const absl::MutexLock lock(mutex_);
    KETSTREAM_TRY(Charge(bytes));
  }
  Text text(new std::string, [this, bytes](const std::string* ended) {
    delete ended;
    const absl::MutexLock lock(mutex_);
    SetUsed(used_ - bytes);
  });
  text->reserve(bytes);
  return text;
}

void Circuits::Compile(Text text, Form form, std::weak_ptr<void> wanted,
                       absl::AnyInvocable<void(Result)> done) {
  std::deque<Order>& queue = IsShort(*text, form) ? short_texts_ : long_texts_;
  const absl::MutexLock lock(mutex_);
  queue.push_back({std::move(text), form, std::move(wanted), std::move(done)});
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
    if (!order.wanted.expired()) order.done(FindOrCompile(std::move(order.text), order.form));
  }
}

Circuits::Result Circuits::FindOrCompile(Text text, Form form) {
  const std::string digest = DigestOf(*text) + static_cast<char>(form);
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = by_digest_.find(digest); found != by_digest_.end()) {
      entries_.splice(entries_.end(), entries_, found->second);
      return found->second->program;
    }
  }
  KETSTREAM_LET(request, RequestIn(*text, form));
  text.reset();
  KETSTREAM_LET(program, kernels::Compile(request, limits_));
  metrics_.CountCompiled();
  const uint64_t bytes = BytesOf(*program);
  const absl::MutexLock lock(mutex_);
  absl::Status charged = Charge(bytes);
  // A lane lets go of a program only after its reply, which this circuit may follow at once.
  for (int waited = 0;
       waited < kMostWaits && !charged.ok() && DetailsOf(charged).cause == Cause::kOutOfMemory;
       ++waited) {
    if (mutex_.AwaitWithTimeout(absl::Condition(&stopping_), absl::Milliseconds(1))) break;
    charged = Charge(bytes);
  }
  KETSTREAM_TRY(charged);
  by_digest_[digest] = entries_.insert(entries_.end(), {digest, program, bytes});
  return program;
}

absl::Status Circuits::Charge(uint64_t bytes) {
  ErrorDetails details = {.cause = Cause::kTooLarge, .bytes_needed = bytes, .bytes_limit = budget_};
  if (bytes > budget_) {
    return Error(details,
                 std::format("the circuit needs {} bytes and the limit is {} (--circuit_memory)",
                             bytes, budget_));
  }
  for (auto entry = entries_.begin(); entry != entries_.end() && used_ + bytes > budget_;) {
    if (entry->program.use_count() > 1) {
      ++entry;
      continue;
    }
    SetUsed(used_ - entry->bytes);
    by_digest_.erase(entry->digest);
    entry = entries_.erase(entry);
  }
  if (used_ + bytes > budget_) {
    details.cause = Cause::kOutOfMemory;
    return Error(
        details,
        std::format("the circuit needs {} bytes, but those in use hold {} of {} (--circuit_memory)",
                    bytes, used_, budget_));
  }
  SetUsed(used_ + bytes);
  return absl::OkStatus();
}

void Circuits::SetUsed(uint64_t bytes) { metrics_.SetCircuitBytes(used_ = bytes); }

}  // namespace ketstream::server
