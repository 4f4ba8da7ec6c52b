// Compiles clients' circuits, each only once, and keeps them within a budget.
#pragma once

#include <deque>
#include <list>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "server/service/limits.h"
#include "server/telemetry/metrics.h"

namespace ketstream::server {

// Thread-safe. It must outlive its texts.
class Circuits {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const kernels::Program>>;
  // A serialized message. It counts towards the budget for as long as it lasts.
  using Text = std::shared_ptr<std::string>;
  // The message is a Circuit, or a Batch with only what it takes to compile its encoding.
  enum class Form : uint8_t { kCircuit, kEncoding };

  Circuits(const Limits& limits, Metrics& metrics);
  ~Circuits();

  // An empty text, with room for `bytes`.
  absl::StatusOr<Text> NewText(uint64_t bytes);

  // Calls `done` on another thread, unless `wanted` has expired first. Equal texts give the same
  // program for as long as anyone holds it.
  void Compile(Text text, Form form, std::weak_ptr<void> wanted,
               absl::AnyInvocable<void(Result)> done);

 private:
  struct Order {
    Text text;
    Form form;
    std::weak_ptr<void> wanted;
    absl::AnyInvocable<void(Result)> done;
  };
  struct Entry {
    std::string digest;
    std::shared_ptr<const kernels::Program> program;
    uint64_t bytes;
  };

  void Serve(std::deque<Order>& queue);
  Result FindOrCompile(Text text, Form form);
  // Drops the programs that nobody else holds, the oldest first, until there is room.
  absl::Status Charge(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetUsed(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t budget_;
  const kernels::PlanLimits limits_;
  Metrics& metrics_;
  absl::Mutex mutex_;
  uint64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  // The one that was asked for last comes last.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::list<Entry>::iterator> by_digest_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // These are under the mutex too. Each has a thread, so a short text never waits for a long one.
  std::deque<Order> short_texts_;
  std::deque<Order> long_texts_;
  std::array<std::jthread, 2> threads_;
};

}  // namespace ketstream::server
