#include "kernels/backend/loop.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace ketstream::kernels {

Loop Repeat(int64_t times, std::function<Loops(int64_t)> make) {
  int64_t units = 0;
  double seconds = 0;
  for (const Loop& loop : times > 0 ? make(0) : Loops()) {
    units += loop.units;
    seconds += static_cast<double>(loop.units) * loop.unit_seconds;
  }
  const auto run = [units, make = std::move(make)](Context& context, int64_t begin,
                                                   int64_t end) -> absl::Status {
    for (int64_t start = end > 0 ? begin / units * units : 0; start < end;) {
      for (const Loop& loop : make(start / units)) {
        const int64_t first = std::max<int64_t>(begin - start, 0);
        const int64_t last = std::min(end - start, loop.units);
        if (first < last) {
          ABSL_RETURN_IF_ERROR(loop.run(context, first, last));
        }
        start += loop.units;
      }
    }
    return absl::OkStatus();
  };
  return {times * units, seconds / std::max(static_cast<double>(units), 1.0), run};
}

Loop InOneUnit(Loops loops) {
  double seconds = 1e-7;
  for (const Loop& loop : loops) seconds += static_cast<double>(loop.units) * loop.unit_seconds;
  return {1, seconds,
          [loops = std::move(loops)](Context& context, int64_t /*begin*/, int64_t /*end*/) {
            return RunWhole(loops, context);
          }};
}

absl::Status RunWhole(const Loops& loops, Context& context) {
  for (const Loop& loop : loops) ABSL_RETURN_IF_ERROR(loop.run(context, 0, loop.units));
  return absl::OkStatus();
}

}  // namespace ketstream::kernels
