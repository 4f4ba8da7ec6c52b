#include "kernels/cuda/executor_costs.h"

#include "kernels/backend/tile_work.h"
#include "kernels/compiler/small.h"

namespace ketstream::kernels::cuda {
namespace {

// The constants are fitted to an H200. Work is counted as the flops that the card could do at its
// peak in the same time, so it includes the addresses and the waits for shared memory.
double RowSeconds(const Plan& plan, double amplitude_flops, double angle_flops,
                  const Speeds& speeds) {
  // Single precision has twice the flops, but no fewer other instructions.
  const double amplitude_seconds = plan.shape.output == ScalarType::kComplex64
                                       ? 1.3 * amplitude_flops / speeds.float32_flops
                                       : amplitude_flops / speeds.float64_flops;
  return amplitude_seconds + angle_flops / speeds.float64_flops;
}

}  // namespace

int64_t TypicalRows(int qubits, SmallRun::Result result) {
  // States are mostly made for a whole table, and the others for a training step's batch.
  return result == SmallRun::Result::kStates ? int64_t{1} << (24 - qubits) : 256;
}

Time SmallTime(const Plan& plan, SmallRun::Result result, size_t terms, const Speeds& speeds) {
  const circuit::SmallCounts& counts = plan.program->small->counts();
  const circuit::SmallCircuit::Work& work = plan.program->small->work();
  const bool has_gradients = result == SmallRun::Result::kGradients;
  const auto amplitudes = static_cast<double>(plan.shape.amplitudes());
  const double gates = work.matrices + 0.6 * work.gadgets;
  const double serial_nanoseconds =
      450.0 * counts.sweeps + 230 * work.gadgets + 70.0 * counts.factors + 0.1 * amplitudes * gates;
  const double each_amplitude =
      100 + 35 * static_cast<double>(terms) + (has_gradients ? 185 : 42) * gates;
  const double angles = has_gradients ? 2100 * work.row_factors + 1000.0 * counts.factors
                                      : 950 * work.row_factors + 100.0 * counts.factors;
  return {has_gradients ? 21e-6 + 2.3e-9 * serial_nanoseconds : 17e-6 + 1e-9 * serial_nanoseconds,
          RowSeconds(plan, amplitudes * each_amplitude, angles, speeds)};
}

Time TileTime(const Plan& plan, SmallRun::Result result, size_t terms, const Speeds& speeds) {
  const double gates = TileWork::Of(*plan.program).gates;
  const double factors = plan.program->small->counts().factors;
  const double serial_seconds = 220e-9 * gates + 160e-9 * factors;
  const double amplitudes = 1 << circuit::PaddedQubits(plan.shape.qubits);
  if (result == SmallRun::Result::kGradients) {
    return {90e-6 + 3 * serial_seconds,
            RowSeconds(plan, amplitudes * (1470 + 80 * gates), 10'000 + 5500 * factors, speeds)};
  }
  const double each_amplitude = 210 + 12 * static_cast<double>(terms) + 21 * gates;
  return {(terms > 0 ? 38e-6 : 27e-6) + serial_seconds,
          RowSeconds(plan, amplitudes * each_amplitude, 10'000 + 1100 * factors, speeds)};
}

}  // namespace ketstream::kernels::cuda
