// Waiting without sleeping, for waits that are often shorter than waking a thread takes.
#pragma once

#include <chrono>
#include <thread>

namespace ketstream {

// Polls `ready` for about `limit` at most, and returns its last answer.
template <typename Ready>
bool SpinUntil(Ready ready, std::chrono::microseconds limit) {
  // With few cores, a spinning thread only delays the one that it waits for.
  static const bool kWorthIt = std::thread::hardware_concurrency() > 4;
  if (!kWorthIt) return ready();
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return true;
}

}  // namespace ketstream
