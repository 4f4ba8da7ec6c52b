// Groups a batch's rows for a circuit, and shares its stages among the threads.
#include "kernels/backend/stages.h"
#include "kernels/compiler/coefficients.h"
#include "kernels/cpu/circuit_tiles.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

using circuit::Code;
using circuit::Stage;

// One core's times, for a row's values and for one tile's share of the longest pass.
struct Nanoseconds {
  double values;
  double tile;
};

Nanoseconds TimesOf(const Shape& shape, const circuit::Size& size) {
  const auto amplitudes =
      static_cast<double>(1 << std::min(circuit::PaddedQubits(shape.qubits), circuit::kTileBits));
  const double gate = shape.output == ScalarType::kComplex64 ? 0.12 : 0.24;
  return {10 + 10.0 * size.values,
          50 + amplitudes * (2 + gate * size.pass_gates) + 10 * size.pass_factors};
}

// A unit takes each thread about a millisecond, or one vector of tiles if that is longer.
circuit::Grouping GroupingOf(const Shape& shape, const circuit::Size& size, int threads) {
  constexpr int64_t kMostValues = 1 << 21;
  const Nanoseconds times = TimesOf(shape, size);
  const int64_t lanes = LanesOf(shape.output);
  const int64_t tiles = (static_cast<int64_t>(1e6 / times.tile) / lanes + 1) * lanes * threads;
  const int64_t rows = std::min({shape.rows, tiles / circuit::TilesInRow(shape.qubits),
                                 static_cast<int64_t>(4e6 / times.values) * threads,
                                 kMostValues / (size.values + 1)});
  return {std::max<int64_t>(rows, 1), tiles};
}

void EvaluateValues(const Launch& launch, const Code& code, uint32_t count, const Stage& stage,
                    Reporter report) {
  const int64_t share = 2048 / (count + 1) + 1;
  launch.pool->ForEach((stage.rows - 1) / share + 1, [&](int64_t piece) {
    for (int64_t row = piece * share; row < std::min(stage.rows, (piece + 1) * share); ++row) {
      for (uint32_t i = 0; i < count; ++i) {
        circuit::Evaluate(
            code, i, launch.real_input(), launch.shape().columns, stage.first_row + row,
            {static_cast<double*>(launch.scratch) + row, static_cast<uint32_t>(stage.rows)},
            report);
      }
    }
  });
}

void RunPass(const Launch& launch, const Code& code, const Stage& stage) {
  Shape group = launch.shape();
  group.rows = stage.rows;
  const int64_t lanes = LanesOf(group.output);
  launch.pool->ForEach(CeilDiv(stage.tiles, lanes), [&](int64_t piece) {
    RunTiles(
        {.shape = group,
         .code = code,
         .pass = *stage.pass,
         .values = static_cast<double*>(launch.scratch),
         .states = static_cast<std::byte*>(launch.output) + stage.first_row * group.state_bytes(),
         .first = stage.first_tile + piece * lanes,
         .count = static_cast<int>(std::min(lanes, stage.tiles - piece * lanes))});
  });
}

}  // namespace

uint64_t CircuitScratchBytes(const Shape& shape, const Interpreted& family, int threads) {
  const circuit::Size& size = family.compiled->size();
  return sizeof(double) * size.values * GroupingOf(shape, size, threads).rows;
}

Loop LoopOf(const Launch& launch, const Interpreted& family) {
  const Shape& shape = launch.shape();
  const circuit::Compiled& compiled = *family.compiled;
  const int threads = launch.pool->threads();
  const circuit::Grouping grouping = GroupingOf(shape, compiled.size(), threads);
  const Nanoseconds times = TimesOf(shape, compiled.size());
  const auto each_thread = [&](int64_t count, int64_t unit) {
    const int64_t units = (count - 1) / (threads * unit) + 1;
    return static_cast<double>(units * unit);
  };
  const int64_t tiles = std::min(grouping.tiles, grouping.rows * circuit::TilesInRow(shape.qubits));
  const bool writes = launch.output != nullptr;
  const double nanoseconds =
      std::max(times.values * each_thread(grouping.rows, 1),
               writes ? times.tile * each_thread(tiles, LanesOf(shape.output)) : 0);
  const Code code = compiled.At(compiled.tables().data(), launch.plan.weight_values().data());
  return circuit::InStages(shape, writes ? compiled.passes() : std::span<const circuit::Pass>(),
                           grouping, nanoseconds * 1e-9,
                           [launch, code, count = compiled.size().values](kernels::Context& context,
                                                                          const Stage& stage) {
                             if (stage.pass == nullptr) {
                               EvaluateValues(launch, code, count, stage,
                                              {&static_cast<Context&>(context).first_fault});
                             } else {
                               RunPass(launch, code, stage);
                             }
                             return absl::OkStatus();
                           });
}

}  // namespace ketstream::kernels::cpu
