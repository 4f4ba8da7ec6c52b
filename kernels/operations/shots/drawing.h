// What the operations with shots have in common: they draw outcomes from a group's states.
#pragma once

#include <format>

#include "common/error.h"
#include "kernels/operations/shared/procedure.h"
#include "kernels/operations/shots/guided_draw.h"

namespace ketstream::kernels {

// For one row.
inline constexpr uint64_t kMaxShots = 100'000'000;

inline absl::Status CheckShots(uint64_t shots) {
  if (shots == 0) return Error(Cause::kBadShape, "there must be at least one shot");
  if (shots <= kMaxShots) return absl::OkStatus();
  return Error(Cause::kTooLarge,
               std::format("it has {} shots and the limit is {}", shots, kMaxShots));
}

class Drawing : public Procedure {
 protected:
  using Procedure::Procedure;

  // `draw` has its shots, its sequence and its output already.
  void AddDraws(Group& group, std::byte* states, Draw draw) const {
    const Shape& shape = group.plan.shape;
    const RunningSums& sums = draw.sums = {group[running_sums_], shape.qubits};
    draw.seed = task().seed;
    draw.first_row = group.rows_before + group.first_row;
    if (backend().traits().space == Space::kHost && shape.qubits <= GuidedDraw::kMostQubits &&
        2 * draw.shots >= shape.amplitudes()) {
      const GuidedDraw guided = {{states, shape.output}, draw};
      const auto on_cpu = [guided](int64_t begin, int64_t end, HostReporter /*report*/) {
        for (int64_t i = begin; i < end; ++i) guided(i);
      };
      const int64_t steps = shape.amplitudes() + std::min(draw.shots, GuidedDraw::kShots);
      return group.Add(backend().Run(Job{on_cpu}, shape.rows * guided.runs(),
                                     {0, 18.0 * static_cast<double>(steps)}));
    }
    for (int level = 0; level < sums.levels(); ++level) {
      const double entries = 1 << sums.BlockBits(level);
      group.Add(Accumulate{{states, shape.output}, sums, level},
                shape.rows << (sums.EntryBits(level) - sums.BlockBits(level)),
                {24 * entries, 20 + 5 * entries});
    }
    group.Add(draw, shape.rows * draw.runs(),
              {Draw::kShots * 8.0 * (1 + sums.levels()), Draw::kShots * (15.0 + 3 * shape.qubits)});
  }

 private:
  const Room<uint64_t> running_sums_ =
      ForEachRow<uint64_t>(RunningSums{.qubits = whole().qubits}.in_row());
};

}  // namespace ketstream::kernels
