// Groups a batch's rows for a circuit, and lays out its scratch.
#include <algorithm>

#include "common/sizes.h"
#include "kernels/backend/stages.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/circuit.h"

namespace ketstream::kernels::cuda {

// The scratch has room for the tables, and then what is at these offsets.
struct Backend::CircuitLayout {
  circuit::Grouping grouping;
  double unit_seconds = 0;
  uint64_t weights = 0;
  uint64_t values = 0;
  uint64_t coefficients = 0;
  uint64_t end = 0;
};

Backend::CircuitLayout Backend::LayOut(const Plan& plan, const circuit::Compiled& compiled) const {
  const Shape& shape = plan.shape;
  // Large groups leave the GPU less idle between launches, but a client sizes its batches by their
  // states. A group's amplitudes are counted in 32 bits.
  const uint64_t scratch = std::clamp<uint64_t>(shape.output_bytes() / 2, 4 << 20, 256 << 20);
  constexpr int kGroupBits = 30;
  const circuit::Size& size = compiled.size();
  const int qubits = circuit::PaddedQubits(shape.qubits);
  const int64_t in_row = circuit::TilesInRow(qubits);
  const uint64_t amplitudes = uint64_t{1} << std::min(qubits, circuit::kTileBits);
  const uint64_t coefficient_bytes = SizeOf(shape.output) / 2 * size.pass_coefficients;
  // A dense gate is 16 flops for an amplitude, and runs at about two thirds of the peak.
  const double tile = Seconds(2 * SizeOf(shape.output) * amplitudes,
                              24 * size.pass_gates * static_cast<double>(amplitudes), shape.output);
  const double row =
      Seconds(0, 200 * std::max<double>(size.pass_factors, size.values), ScalarType::kFloat64);
  const auto tiles = std::max<int64_t>(
      static_cast<int64_t>(launch_seconds_ / (tile + row / static_cast<double>(in_row))), 1);
  const auto fitting =
      static_cast<int64_t>(scratch / (coefficient_bytes + sizeof(double) * size.values + 1));
  const int64_t rows = std::max<int64_t>(
      std::min({shape.rows, tiles / in_row, fitting, int64_t{1} << (kGroupBits - qubits)}), 1);

  CircuitLayout layout = {.grouping = {rows, tiles}};
  // However few they are, one block takes its levels and its gates one after another.
  const double latency =
      8e-6 + 1e-6 * std::max(size.levels + size.values / 256.0, size.pass_gates / 2);
  layout.unit_seconds = latency + tile * static_cast<double>(std::min(tiles, rows * in_row)) +
                        row * static_cast<double>(rows);
  Offsets offsets;
  offsets.Add(compiled.tables().size());
  layout.weights = offsets.Add(sizeof(double) * size.weights);
  layout.values = offsets.Add(sizeof(double) * size.values * rows);
  layout.coefficients = offsets.Add(coefficient_bytes * rows);
  layout.end = offsets.end();
  return layout;
}

uint64_t Backend::CircuitScratchBytes(const Plan& plan, const Interpreted& family) const {
  const std::optional<Plan> start = plan.Start();
  return std::max(
      WritesSmallStates(plan) ? SmallScratchBytes(plan, 0) : LayOut(plan, *family.compiled).end,
      start ? ScratchBytes(*start) : 0);
}

uint64_t Backend::AngleScratchBytes(const Plan& plan) const {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  return family != nullptr ? LayOut(plan.ForAngles(), *family->compiled).end : 0;
}

Loops Backend::RunCircuit(const Plan& plan, const Interpreted& family, const Arrays& arrays) const {
  const circuit::Compiled& compiled = *family.compiled;
  const bool writes = arrays.output != nullptr;
  const std::optional<Plan> start = plan.Start();
  Loops loops = start && writes ? WriteStates(*start, arrays.ForStart()) : Loops();
  if (writes && WritesSmallStates(plan)) {
    std::ranges::move(
        RunSmall(plan, {.arrays = {arrays.input, arrays.output}, .scratch = arrays.scratch}),
        std::back_inserter(loops));
    return loops;
  }
  const CircuitLayout layout = LayOut(plan, compiled);
  std::byte* const scratch = arrays.scratch;
  const std::byte* tables = Prepare(plan.program, compiled.tables(), scratch, loops);
  loops.push_back(UploadWeights(plan, scratch + layout.weights));
  const CircuitLaunch launch = {
      .shape = plan.shape,
      .size = compiled.size(),
      .code = compiled.At(tables, reinterpret_cast<const double*>(scratch + layout.weights)),
      .input = arrays.input,
      .states = arrays.output,
      .values = reinterpret_cast<double*>(scratch + layout.values),
      .coefficients = scratch + layout.coefficients,
      .measure = arrays.measure != nullptr ? *arrays.measure : Measure()};
  loops.push_back(circuit::InStages(
      plan.shape, writes ? compiled.passes() : std::span<const circuit::Pass>(), layout.grouping,
      layout.unit_seconds,
      [launch, owner = plan](kernels::Context& context, const circuit::Stage& stage) {
        const auto& own = Own(context);
        return Launched(RunStage(launch, stage, own.faults, own.stream));
      }));
  return loops;
}

Loops Backend::CheckAngles(const Plan& plan, const Arrays& arrays) const {
  return RunCircuit(plan.ForAngles(), std::get<Interpreted>(plan.family()),
                    {arrays.input, nullptr, arrays.scratch});
}

}  // namespace ketstream::kernels::cuda
