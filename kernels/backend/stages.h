// Cuts a circuit's work on a batch into the units of a loop, in the same way for both backends.
#pragma once

#include <algorithm>

#include "kernels/backend/loop.h"
#include "kernels/compiler/compiled.h"
#include "kernels/encodings/program.h"

namespace ketstream::kernels::circuit {

// The rows go in groups. A group's values are evaluated first, and it then has each pass in turn.
struct Grouping {
  int64_t rows = 1;
  // The most tiles in one stage, which is a unit of the loop. It is at least `rows`.
  int64_t tiles = 1;
};

// With no `passes`, the loop only evaluates the values, and so checks the rows.
template <typename RunStage>
Loop InStages(const Shape& shape, std::span<const Pass> passes, Grouping grouping,
              double unit_seconds, const RunStage& run_stage) {
  const int64_t pieces = (grouping.rows * TilesInRow(shape.qubits) - 1) / grouping.tiles + 1;
  const int64_t stages = 1 + std::ssize(passes) * pieces;
  const auto run = [=](Context& context, int64_t begin, int64_t end) {
    absl::Status status;
    for (int64_t unit = begin; unit < end && status.ok(); ++unit) {
      Stage stage = {.first_row = unit / stages * grouping.rows};
      stage.rows = std::min(grouping.rows, shape.rows - stage.first_row);
      if (const int64_t piece = unit % stages - 1; piece >= 0) {
        stage.pass = &passes[piece / pieces];
        stage.first_tile = piece % pieces * grouping.tiles;
        stage.tiles =
            std::min(grouping.tiles, stage.rows * TilesInRow(shape.qubits) - stage.first_tile);
        if (stage.tiles <= 0) continue;
      }
      status = run_stage(context, stage);
    }
    return status;
  };
  return {(shape.rows + grouping.rows - 1) / grouping.rows * stages, unit_seconds, run};
}

}  // namespace ketstream::kernels::circuit
