#include "server/service/circuits.h"

#include <openssl/sha.h>

#include <format>

#include "common/status_macros.h"
#include "kernels/circuit/compiled.h"
#include "kernels/encodings.h"
#include "server/service/circuit_wire.h"
#include "server/service/limits.h"

namespace ketstream::server {
namespace {

// It takes some milliseconds to compile.
constexpr uint64_t kLongestShortText = uint64_t{64} << 10U;

std::string DigestOf(const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, 0);
  SHA256(reinterpret_cast<const uint8_t*>(text.data()), text.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return digest;
}

}  // namespace

Circuits::Circuits(uint64_t budget, Metrics& metrics)
    : budget_(budget),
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

void Circuits::Compile(Text text, std::weak_ptr<void> wanted,
                       absl::AnyInvocable<void(Result)> done) {
  std::deque<Order>& queue = text->size() <= kLongestShortText ? short_texts_ : long_texts_;
  const absl::MutexLock lock(mutex_);
  queue.push_back({std::move(text), std::move(wanted), std::move(done)});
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
    if (!order.wanted.expired()) order.done(FindOrCompile(std::move(order.text)));
  }
}

Circuits::Result Circuits::FindOrCompile(Text text) {
  const std::string digest = DigestOf(*text);
  {
    const absl::MutexLock lock(mutex_);
    if (const auto found = by_digest_.find(digest); found != by_digest_.end()) {
      entries_.splice(entries_.end(), entries_, found->second);
      return found->second->program;
    }
  }
  KETSTREAM_LET(source, ParseCircuit(*text));
  text.reset();
  KETSTREAM_LET(
      program,
      kernels::Compile(
          {.circuit = std::make_shared<const kernels::circuit::Circuit>(std::move(source))}, {}));
  metrics_.CountCompiled();
  // It may have a second program for its start.
  const uint64_t bytes = 2 * sizeof(kernels::Program) +
                         std::get<kernels::Interpreted>(program->recipe).compiled->bytes();
  const absl::MutexLock lock(mutex_);
  KETSTREAM_TRY(Charge(bytes));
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
