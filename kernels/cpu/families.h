// What the CPU kernel families have in common.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cpu/backend.h"

namespace ketstream::kernels::cpu {

using Reporter = HostReporter;

struct Launch {
  Plan plan;
  const void* input;
  void* output;
  ThreadPool* pool;
  void* scratch = nullptr;

  const Shape& shape() const { return plan.shape; }
  RealInput real_input() const { return {input, plan.shape.input}; }
};

// `family` is the launch's own, so it lasts as long as a copy of the launch.
Loop LoopOf(const Launch& launch, const Normalise& family);
Loop LoopOf(const Launch& launch, const Product& family);
Loop LoopOf(const Launch& launch, const Basis& family);
Loop LoopOf(const Launch& launch, const Layered& family);
// With no output, it only checks the rows' angles.
Loop LoopOf(const Launch& launch, const Interpreted& family);

// The part of a Gram tile that one thread takes at a time.
struct Piece {
  int row;
  int column;
  int rows;
  int columns;
};

// Cuts a tile into pieces. A diagonal tile needs none below its diagonal.
inline std::vector<Piece> PiecesOf(const MatrixTile& tile, int height, int width) {
  std::vector<Piece> pieces;
  for (int row = 0; row < tile.rows; row += height) {
    for (int column = tile.diagonal ? row / width * width : 0; column < tile.columns;
         column += width)
      pieces.push_back(
          {row, column, std::min(height, tile.rows - row), std::min(width, tile.columns - column)});
  }
  return pieces;
}

// Contracts the chains of a Gram tile into its sums.
Loop SumChains(const MatrixTile& tile, ThreadPool& pool);

uint64_t CircuitScratchBytes(const Shape& shape, const Interpreted& family, int threads);

// The time that one qubit's factor takes.
inline double FactorNanoseconds(const Product& family) { return 25 + 4.0 * family.reps; }
inline double FactorNanoseconds(const Basis& /*family*/) { return 4; }

// A row of up to this many qubits fits in a core's cache, and goes to one thread. Longer ones go
// one after another, and all threads share each.
inline constexpr int kCachedQubits = 17;

#ifdef __x86_64__
template <typename Body>
[[gnu::flatten, gnu::target("avx512f,avx512dq,avx512vl,avx512bw")]] void WithAvx512(Body body) {
  body();
}

template <typename Body>
[[gnu::flatten, gnu::target("avx2,fma")]] void WithAvx2(Body body) {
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

// A loop that calls `body(begin, end, report)` for shares of the indices below `count`, on all of
// the pool's threads. An index takes about `nanoseconds` on one core. Workers correct for the
// machine's real speed.
template <typename Body>
Loop InShares(ThreadPool& pool, int64_t count, double nanoseconds, Body body) {
  // Waking a thread takes about 50 microseconds, so work of under twice that stays with the caller.
  // Otherwise a thread takes enough indices at a time to be worth asking for, and a unit gives it
  // several such shares, so that the units of different loops take about as long.
  const bool is_shared = pool.threads() > 1 && static_cast<double>(count) * nanoseconds > 100'000;
  const int64_t share =
      is_shared ? static_cast<int64_t>(25'000 / nanoseconds) + 1 : std::max<int64_t>(count, 1);
  const auto per_thread = std::max<int64_t>(static_cast<int64_t>(250'000 / nanoseconds), 1);
  const int64_t per_unit = per_thread * pool.threads();
  auto run = [=, &pool, body = std::move(body)](kernels::Context& context, int64_t begin,
                                                int64_t end) {
    const Reporter report = {&static_cast<Context&>(context).first_fault};
    const int64_t first = begin * per_unit;
    const int64_t last = std::min(count, end * per_unit);
    pool.ForEach((last - first + share - 1) / share, [&](int64_t piece) {
      body(first + piece * share, std::min(last, first + (piece + 1) * share), report);
    });
    return absl::OkStatus();
  };
  const int64_t calls = std::min(per_thread, is_shared ? CeilDiv(count, pool.threads()) : count);
  return {(count + per_unit - 1) / per_unit, static_cast<double>(calls) * nanoseconds * 1e-9,
          std::move(run)};
}

// The same for `body(index, report)`, which is vectorised.
template <typename Body>
Loop Parallel(ThreadPool& pool, int64_t count, double nanoseconds, Body body) {
  return InShares(pool, count, nanoseconds,
                  [body = std::move(body)](int64_t begin, int64_t end, Reporter report) {
                    Vectorised([&] {
                      for (int64_t index = begin; index < end; ++index) body(index, report);
                    });
                  });
}

}  // namespace ketstream::kernels::cpu
