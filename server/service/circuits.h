// Compiles clients' circuits, each only once, and keeps them within a budget.
//
// The compiled programs may hold all of --circuit_memory, and the texts that are on their way a
// quarter as much again. The two are counted apart, so that a program which waits for room never
// waits for the texts that are queued behind it.
#pragma once

#include <deque>
#include <list>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "server/service/circuit_text.h"
#include "server/service/limits.h"

namespace ketstream::server {

// Thread-safe. It must outlive its texts.
class Circuits {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const kernels::Program>>;
  using Text = std::unique_ptr<CircuitText>;

  Circuits(const Limits& limits, Metrics& metrics);
  ~Circuits();

  // An empty text, for a circuit of `bytes` that will arrive in pieces. It is null if a long one
  // has to wait for room, and `retry` is then called as TextBudget says.
  absl::StatusOr<Text> NewText(uint64_t bytes, absl::AnyInvocable<void()> retry);
  // The text of a message that has arrived already, and so never waits.
  absl::StatusOr<Text> TextOf(std::string_view serialized, CircuitText::Form form);

  // The program of an equal text, if that is still kept, or else null. It never waits for the
  // compiler.
  std::shared_ptr<const kernels::Program> Find(CircuitText& text);

  // Calls `done` on another thread, unless `wanted` has expired first. If the programs in use leave
  // no room, it waits for as long as others get some, and otherwise for --stall_timeout.
  void Compile(Text text, std::weak_ptr<void> wanted, absl::AnyInvocable<void(Result)> done);

 private:
  struct Order {
    Text text;
    std::weak_ptr<void> wanted;
    absl::AnyInvocable<void(Result)> done;
    absl::Time placed;
  };
  struct Entry {
    std::string digest;
    std::shared_ptr<const kernels::Program> program;
    uint64_t bytes;
  };

  absl::Status CheckSize(uint64_t bytes) const;
  void Serve(std::deque<Order>& queue);
  Result FindOrCompile(Order& order);
  absl::Status AwaitRoom(uint64_t bytes, const Order& order) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Drops the programs that nobody else holds, the oldest first, until `bytes` more fit.
  bool MakeRoom(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t budget_;
  const absl::Duration patience_;
  const kernels::PlanLimits limits_;
  Metrics& metrics_;
  TextBudget texts_;
  absl::Mutex mutex_;
  // By the programs.
  uint64_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_added_ ABSL_GUARDED_BY(mutex_);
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
