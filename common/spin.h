// Waiting without sleeping, for waits that are often shorter than waking a thread takes.
#pragma once

#include <chrono>

#include "common/machine.h"

namespace ketstream {

// With few cores, a spinning thread only delays the one that it waits for, or uses up their quota.
inline bool SpinningPays() {
  static const bool kPays = UsableCores() > 4;
  return kPays;
}

// Polls `ready` for about `limit` at most, and returns its last answer.
template <typename Ready>
bool SpinUntil(Ready ready, std::chrono::microseconds limit) {
  if (!SpinningPays()) return ready();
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
