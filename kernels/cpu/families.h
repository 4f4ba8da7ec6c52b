// What the CPU kernel families have in common.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "kernels/cpu/encode.h"

namespace ketstream::kernels::cpu {

// Keeps the first of the faults that any thread reports.
struct Reporter {
  std::atomic<Fault>* first;

  void operator()(Fault fault) const {
    Fault seen = first->load(std::memory_order_relaxed);
    while (fault < seen && !first->compare_exchange_weak(seen, fault)) {
    }
  }
};

struct Task {
  Shape shape;
  const void* input;
  void* output;
  ThreadPool* pool;
  Reporter report;

  RealInput real_input() const { return {input, shape.input}; }
};

void Run(const Task& task, const Normalise& recipe);
void Run(const Task& task, const Product& recipe);
void Run(const Task& task, const Basis& recipe);
void Run(const Task& task, const Layered& recipe);

#ifdef __x86_64__
template <typename Body>
[[gnu::flatten, gnu::target("avx512f,avx512dq,avx512vl,avx512bw")]] void WithAvx512(Body body) {
  body();
}

template <typename Body>
[[gnu::flatten, gnu::target("avx2")]] void WithAvx2(Body body) {
  body();
}
#endif

// Calls `body`, compiled with all that it calls for the widest vectors that this processor has.
template <typename Body>
void Vectorised(Body body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v4")) return WithAvx512(body);
  if (__builtin_cpu_supports("x86-64-v3")) return WithAvx2(body);
#endif
  body();
}

// Calls `body` with each index below `count`, in parallel. An index stands for 2^`work_bits`
// amplitudes, and a thread takes enough of them at a time to be worth its waking.
template <typename Body>
void ParallelFor(ThreadPool& pool, int64_t count, int work_bits, Body body) {
  constexpr int kShareBits = 14;
  const int64_t share = int64_t{1} << std::max(kShareBits - work_bits, 0);
  pool.ForEach((count + share - 1) / share, [&](int64_t part) {
    Vectorised([&] {
      const int64_t end = std::min(count, (part + 1) * share);
      for (int64_t index = part * share; index < end; ++index) body(index);
    });
  });
}

// Calls `body(row, pool)` for each row. Rows that fit in a core's cache go to one thread each, with
// a pool of one. Longer ones go one after another, and share the real pool.
template <typename Body>
void ForEachRow(const Task& task, Body body) {
  constexpr int kCachedQubits = 17;
  const Shape& shape = task.shape;
  if (shape.qubits > kCachedQubits) {
    for (int64_t row = 0; row < shape.rows; ++row) body(row, *task.pool);
    return;
  }
  ThreadPool alone(1);
  task.pool->ForEach(shape.rows, [&](int64_t row) { body(row, alone); });
}

}  // namespace ketstream::kernels::cpu
