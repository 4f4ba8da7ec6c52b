#include "client/cpp/src/background.h"

#include <cstdlib>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/synchronization/mutex.h"

namespace ketstream::client {
namespace {

struct Tasks {
  absl::Mutex mutex;
  int running ABSL_GUARDED_BY(mutex) = 0;
  bool exiting ABSL_GUARDED_BY(mutex) = false;
};

Tasks& TheTasks() {
  static absl::NoDestructor<Tasks> tasks;
  return *tasks;
}

void AwaitTasks() {
  Tasks& tasks = TheTasks();
  const absl::MutexLock lock(tasks.mutex);
  tasks.exiting = true;
  const auto none = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(tasks.mutex) { return tasks.running == 0; };
  tasks.mutex.AwaitWithTimeout(absl::Condition(&none), absl::Seconds(5));
}

}  // namespace

void RunInBackground(std::function<void()> task) {
  static const bool kIsAwaited = std::atexit(AwaitTasks) == 0;
  Tasks& tasks = TheTasks();
  absl::ReleasableMutexLock lock(tasks.mutex);
  if (tasks.exiting || !kIsAwaited) {
    lock.Release();
    return task();
  }
  ++tasks.running;
  std::thread([&tasks, task = std::move(task)] {
    task();
    const absl::MutexLock again(tasks.mutex);
    --tasks.running;
  }).detach();
}

}  // namespace ketstream::client
