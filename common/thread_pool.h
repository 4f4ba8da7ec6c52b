// Parallel loops on a fixed set of threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"

namespace ketstream {

class ThreadPool {
 public:
  // A loop's caller is one of the `threads`, so a pool of one starts none. The others start when a
  // loop first has work for them. If the system refuses a thread, loops do without it.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ~ThreadPool();

  int threads() const { return threads_; }

  // Calls `body` with each index below `count`, and returns when all calls have. Any number of
  // threads may run loops at once. If a call throws std::bad_alloc, so does this.
  void ForEach(int64_t count, absl::FunctionRef<void(int64_t)> body);

 private:
  struct Loop;

  void StartHelpers(int64_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Help();
  // Waits for a loop and joins it. Null when the pool stops.
  Loop* Join();

  const int threads_;
  absl::Mutex mutex_;
  // The loops that may have indices left.
  std::vector<Loop*> loops_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::CondVar work_;
  // Helpers watch this for a moment before they sleep, and are counted meanwhile.
  std::atomic<uint64_t> loops_started_ = 0;
  std::atomic<int> watching_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace ketstream
