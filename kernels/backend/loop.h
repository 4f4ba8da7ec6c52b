// Computations that can be interrupted. A kernel is handed to the engine as loops, and the engine
// runs a stretch of a loop at a time.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"

namespace ketstream::kernels {

// What a worker gives the kernels that it runs. Each kind of device derives its own.
struct Context {};

// A loop's units run in order. Where they are cut into stretches changes no bit of the result. The
// first stretch that meets a bad value reports the batch's first.
struct Loop {
  int64_t units = 0;
  // An estimate for the device, which should be no more than a few milliseconds.
  double unit_seconds = 0;
  // Runs or queues the units from `begin` up to `end`.
  std::function<absl::Status(Context& context, int64_t begin, int64_t end)> run;
};

using Loops = absl::InlinedVector<Loop, 1>;

// Braces would copy the loop.
inline Loops Only(Loop loop) {
  Loops loops;
  loops.push_back(std::move(loop));
  return loops;
}

// The loops of `make(0)`, `make(1)` and so on as one, without making them all at once. Each must
// have as many units as the first.
Loop Repeat(int64_t times, std::function<Loops(int64_t)> make);

// Joins loops that are short together into one of exactly one unit, even if they have none.
Loop InOneUnit(Loops loops);

absl::Status RunWhole(const Loops& loops, Context& context);

}  // namespace ketstream::kernels
