// Starts threads that can report a failed allocation.
//
// In a library that is loaded at run time, glibc allocates a thread's thread-local variables at
// their first use, and ends the process if it can't. That first use may well be to throw
// std::bad_alloc, or to make its status. So each thread rehearses that before it is given work.
#pragma once

#include <future>
#include <thread>

#include "common/error.h"

namespace ketstream {

inline void AllocateThreadLocals() {
  // This one stands for all of this library's.
  [[maybe_unused]] thread_local volatile bool own = false;
  own = CatchingFailures([]() -> absl::Status { throw std::bad_alloc(); }).ok();
}

// Throws std::system_error if the system refuses the thread.
template <typename Body>
std::jthread StartThread(Body body) {
  std::promise<void> ready;
  const std::future<void> is_ready = ready.get_future();
  std::jthread thread([ready = std::move(ready), body = std::move(body)]() mutable {
    AllocateThreadLocals();
    ready.set_value();
    body();
  });
  is_ready.wait();
  return thread;
}

}  // namespace ketstream
