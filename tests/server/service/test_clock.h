// A clock that moves only when told to, and a thread for the tasks that are due by it.
#pragma once

#include <map>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace ketstream::server {

class TestClock {
 public:
  ~TestClock() {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }

  absl::Time Now() {
    const absl::MutexLock lock(mutex_);
    return now_;
  }
  void Pass(absl::Duration time) {
    const absl::MutexLock lock(mutex_);
    now_ += time;
  }
  void Later(absl::Duration delay, absl::AnyInvocable<void()> task) {
    const absl::MutexLock lock(mutex_);
    tasks_.emplace(now_ + delay, std::move(task));
  }
  void AwaitTimer() {
    const auto is_set = [this] { return !tasks_.empty() && tasks_.rbegin()->first > now_; };
    const absl::MutexLock lock(mutex_, absl::Condition(&is_set));
  }

 private:
  void Serve() {
    const auto is_due = [this] {
      return stopping_ || (!tasks_.empty() && tasks_.begin()->first <= now_);
    };
    while (true) {
      absl::ReleasableMutexLock lock(mutex_, absl::Condition(&is_due));
      if (stopping_) return;
      auto due = tasks_.extract(tasks_.begin());
      lock.Release();
      due.mapped()();
    }
  }

  absl::Mutex mutex_;
  absl::Time now_;
  std::multimap<absl::Time, absl::AnyInvocable<void()>> tasks_;
  bool stopping_ = false;
  std::jthread thread_{&TestClock::Serve, this};
};

}  // namespace ketstream::server
