#include "common/thread_pool.h"

#include <algorithm>
#include <new>
#include <ranges>
#include <system_error>

#include "common/spin.h"
#include "common/start_thread.h"

namespace ketstream {
namespace {

// Covers the gap between loops in a steady stream of small batches.
constexpr std::chrono::microseconds kSpin(100);

}  // namespace

struct ThreadPool::Loop {
  int64_t count;
  absl::FunctionRef<void(int64_t)> body;
  std::atomic<int64_t> next = 0;
  std::atomic<int> helpers = 0;
  std::atomic<bool> lacks_memory = false;

  void Drain() {
    try {
      for (int64_t index = next++; index < count; index = next++) body(index);
    } catch (const std::bad_alloc&) {
      lacks_memory = true;
    }
  }
};

void ThreadPool::StartHelpers(int64_t count) {
  // A thread that had started and then found no room here could never be joined.
  helpers_.reserve(threads_);
  try {
    while (std::ssize(helpers_) < count) helpers_.push_back(StartThread([this] { Help(); }));
  } catch (const std::system_error&) {
    return;  // No result depends on the number of threads.
  }
}

ThreadPool::~ThreadPool() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  work_.SignalAll();
}

void ThreadPool::ForEach(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  if (count <= 1 || threads_ == 1) {
    for (int64_t index = 0; index < count; ++index) body(index);
    return;
  }
  Loop loop = {.count = count, .body = body};
  {
    const absl::MutexLock lock(mutex_);
    StartHelpers(std::min<int64_t>(count, threads_) - 1);
    loops_.push_back(&loop);
    for (int64_t i = std::min<int64_t>(count, threads()) - watching_; i > 1; --i) work_.Signal();
  }
  ++loops_started_;
  loop.Drain();
  const auto deserted = [&] { return loop.helpers == 0; };
  SpinUntil(deserted, kSpin);
  const absl::MutexLock lock(mutex_);
  std::erase(loops_, &loop);
  mutex_.Await(absl::Condition(&deserted));
  if (loop.lacks_memory) throw std::bad_alloc();
}

ThreadPool::Loop* ThreadPool::Join() {
  const absl::MutexLock lock(mutex_);
  while (!stopping_) {
    // The newest loop first, so that a small batch doesn't wait behind a large one.
    for (Loop* loop : std::views::reverse(loops_)) {
      if (loop->next >= loop->count) continue;
      ++loop->helpers;
      return loop;
    }
    const uint64_t seen = loops_started_;
    ++watching_;
    mutex_.unlock();
    const bool started = SpinUntil([&] { return loops_started_ != seen; }, kSpin);
    mutex_.lock();
    --watching_;
    const bool idle =
        std::ranges::all_of(loops_, [](Loop* each) { return each->next >= each->count; });
    if (!started && idle && !stopping_) work_.Wait(&mutex_);
  }
  return nullptr;
}

void ThreadPool::Help() {
  while (Loop* loop = Join()) {
    loop->Drain();
    // Join takes the mutex next, and releasing it lets the loop's caller see this.
    --loop->helpers;
  }
}

}  // namespace ketstream
