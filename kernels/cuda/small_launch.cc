#include "kernels/cuda/small_launch.h"

#include <algorithm>
#include <bit>

#include "kernels/compiler/small.h"

namespace ketstream::kernels::cuda {
namespace {

using Result = SmallRun::Result;

// About how much shared memory a thread gets. With more, too few threads fit a multiprocessor to
// hide each other's waits. With less, they spend more of their time on reading the tables.
// Wider circuits come here only for small batches, where more threads for a row end sooner.
constexpr uint32_t ThreadBytes(int qubits, bool has_gradients) {
  return (qubits <= 8 ? 256 : 128) * (has_gradients ? 2 : 1);
}

// `real` is the size of an amplitude's parts.
SmallLayout LayoutOf(const circuit::SmallCounts& counts, int qubits, Result result, uint32_t real,
                     int team_bits, int row_bits) {
  SmallLayout layout = {team_bits, row_bits,
                        std::max(row_bits, team_bits - SmallLayout::kWarpBits)};
  const auto add = [&](uint32_t bytes) {
    return std::exchange(layout.bytes, layout.bytes + RoundUp(bytes, 16));
  };
  layout.weights = add(sizeof(double) * counts.weights);
  layout.phasors = add(sizeof(Complex<double>) * counts.factors);
  layout.shared_coefficients = add(2 * real * counts.shared_coefficients);
  // Rows that start at a line of the banks are read without conflicts.
  layout.bytes = RoundUp(layout.bytes, 128);
  layout.states = add(2 * real << qubits << row_bits);
  if (result == Result::kGradients) layout.cotangents = add(2 * real << qubits << row_bits);
  layout.row_coefficients = add(2 * real * counts.row_coefficients << row_bits);
  layout.values = add(sizeof(double) * counts.values << row_bits);
  if (result == Result::kExpectations)
    layout.expectations = add(4 * sizeof(double) << layout.partial_bits);
  if (result != Result::kGradients) return layout;
  layout.probes = add(real * counts.probes << layout.partial_bits);
  layout.gradients = add(sizeof(double) * (counts.factors + counts.values) << row_bits);
  return layout;
}

}  // namespace

SmallLayout SmallLayout::For(const Plan& plan, Result result) {
  const circuit::SmallCounts& counts = plan.program->small->counts();
  const int qubits = plan.shape.qubits;
  const bool has_gradients = result == Result::kGradients;
  // Single precision gets the same team, since it has as many instructions to share out.
  const SmallLayout one_row = LayoutOf(counts, qubits, result, sizeof(double), 0, 0);
  const uint32_t threads =
      CeilDiv(one_row.bytes - one_row.states, ThreadBytes(qubits, has_gradients));
  // The nearest power of two.
  const int team_bits = std::min<int>(std::bit_width(threads * 3 / 4), MostTeamBits(has_gradients));
  return LayoutOf(counts, qubits, result, SizeOf(plan.shape.output) / 2, team_bits,
                  std::max(kWarpBits - team_bits, 0));
}

uint64_t SmallLaunch::ParcelBytes(const Plan& plan, size_t terms) {
  return (sizeof(PauliTerm) + sizeof(Bounds)) * terms + plan.weight_values().size_bytes();
}

SmallLaunch SmallLaunch::Of(const Plan& plan, const SmallRun& run, const std::byte* tables,
                            std::vector<std::byte>& overflow) {
  const circuit::SmallCircuit& circuit = *plan.program->small;
  const std::span<const double> weights =
      plan.weights_on_gpu.data == nullptr ? plan.weight_values() : std::span<const double>();
  SmallLaunch launch = {
      .result = run.result,
      .shape = plan.shape,
      .layout = SmallLayout::For(plan, run.result),
      .small = circuit.At(tables, nullptr),
      .arrays = run.arrays,
      .end = plan.shape.rows,
      .tables = tables,
      .table_bytes = static_cast<uint32_t>(circuit.tables().size()),
      .terms = static_cast<uint32_t>(run.terms.size()),
      .observables = run.terms.empty() ? 0 : run.terms.back().observable + 1,
      .weights_on_gpu = plan.weights_on_gpu,
      .bounds_offset = static_cast<uint32_t>(run.terms.size_bytes()),
      .weights_offset = static_cast<uint32_t>(run.terms.size_bytes() + run.bounds.size_bytes())};
  const size_t bytes = launch.weights_offset + weights.size_bytes();
  if (bytes > kParcelBytes) overflow.resize(bytes);
  std::byte* next = bytes > kParcelBytes ? overflow.data() : launch.parcel.data();
  for (const std::span<const std::byte> each :
       {std::as_bytes(run.terms), std::as_bytes(run.bounds), std::as_bytes(weights)})
    next = std::ranges::copy(each, next).out;
  return launch;
}

}  // namespace ketstream::kernels::cuda
