#pragma once

#include <cstddef>

#include "common/thread_pool.h"

namespace ketstream::client {

// memcpy on the pool's threads. `to` is aligned to 16 bytes.
void ParallelCopy(ThreadPool& pool, void* to, const void* from, size_t bytes);

}  // namespace ketstream::client
