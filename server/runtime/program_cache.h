// The one cache of compiled programs, for built-in encodings and clients' circuits alike. Each is
// compiled only once, and kept within a budget. The least recently used go first.
//
// The programs may hold all of the budget, and the texts that are on their way a quarter as much
// again. The two are counted apart, so that a program which waits for room never waits for the
// texts that are queued behind it.
#pragma once

#include <array>
#include <deque>
#include <list>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "kernels/encodings/compile.h"
#include "server/runtime/program_text.h"
#include "server/runtime/types.h"

namespace ketstream::server {

// The most in one serialized circuit.
inline constexpr uint64_t kMaxCircuitBytes = uint64_t{32} << 20U;
// A circuit of up to this many bytes takes some milliseconds to compile.
inline constexpr uint64_t kLongestShortText = uint64_t{64} << 10U;

// Thread-safe. It must outlive its texts.
class ProgramCache {
 public:
  using Result = absl::StatusOr<std::shared_ptr<const kernels::Program>>;
  using Text = std::unique_ptr<ProgramText>;

  struct Limits {
    uint64_t bytes;
    // How long a program waits for room while no other gets any.
    absl::Duration patience;
    kernels::PlanLimits plan;
  };

  // A text to be compiled on one of the cache's threads.
  struct Order {
    Text text;
    // Short texts have a thread of their own, so that they never wait for a long one.
    bool is_short;
    // Parses the text, within `memory` bytes. The cache knows no format.
    absl::StatusOr<kernels::Request> (*read)(const ProgramText& text, uint64_t memory);
    // Nothing is done if this has expired by the order's turn.
    std::weak_ptr<void> wanted;
    absl::AnyInvocable<void(Result)> done;
    absl::Time placed = absl::Now();
    // Users take turns in each queue.
    UserKey user = 0;
  };

  struct Usage {
    // The memory of the programs and the texts.
    uint64_t bytes;
    uint64_t orders_compiled;
  };

  explicit ProgramCache(const Limits& limits);
  ~ProgramCache();

  const kernels::PlanLimits& plan_limits() const { return limits_.plan; }
  Usage usage() const;

  // Refuses a serialized circuit that is too long.
  absl::Status CheckSize(uint64_t bytes) const;

  // An empty text, for a circuit of `bytes` that will arrive in pieces. It is null if a long one
  // has to wait for room, and `retry` is then called as TextBudget says.
  absl::StatusOr<Text> NewText(uint64_t bytes, absl::AnyInvocable<void()> retry);
  // The text of a message that has arrived already, and so never waits.
  absl::StatusOr<Text> TextOf(std::string_view serialized, ProgramText::Form form);

  // The program that is kept under `key`, or null. A text's key is its digest. This never waits for
  // the compiler.
  std::shared_ptr<const kernels::Program> Find(std::string_view key);

  // For a built-in encoding that compiles in microseconds, or for a caller whose own thread may
  // take the time. It never waits for room, and only a few hundred such programs are kept. `key`
  // must be longer than a digest, so that it equals none.
  Result CompileNow(std::string_view key, const kernels::Request& request);

  void CompileLater(Order order);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const kernels::Program> program;
    uint64_t bytes;
    // Whether it is from CompileNow.
    bool is_quick = false;
  };

  void Serve(std::deque<Order>& queue);
  Result FindOrCompile(Order& order);
  absl::Status AwaitRoom(uint64_t bytes, const Order& order) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Drops the programs that nobody else holds, the oldest first, until `bytes` more fit. It also
  // drops quick ones while there are too many of those.
  bool MakeRoom(uint64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the program that is kept under the key, which another thread may have added first.
  std::shared_ptr<const kernels::Program> Keep(Entry entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;
  TextBudget texts_;

  mutable absl::Mutex mutex_;
  uint64_t program_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t quick_programs_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t orders_compiled_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_order_kept_ ABSL_GUARDED_BY(mutex_);
  // The entry that was asked for last comes last.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string_view, std::list<Entry>::iterator> by_key_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // The queues are under the mutex too, and each has one of the threads from its first order on.
  std::deque<Order> short_orders_;
  std::deque<Order> long_orders_;
  std::array<std::jthread, 2> threads_;
};

}  // namespace ketstream::server
