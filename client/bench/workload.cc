#include "client/bench/workload.h"

#include <algorithm>
#include <format>
#include <random>

#include "absl/status/status_macros.h"
#include "client/bench/gpu_copy.h"
#include "kernels/cpu/backend.h"
#include "kernels/encodings/compile.h"

namespace ketstream::bench {
namespace {

// More than the processor's caches hold, as a real data set would be.
constexpr size_t kWorkloadBytes = size_t{256} << 20U;

template <typename Real>
absl::StatusOr<double> Distance(int gpu, const Array& states, size_t row,
                                const std::vector<std::complex<double>>& expected) {
  const auto* state = static_cast<const std::complex<Real>*>(states.data()) + row * expected.size();
  std::vector<std::complex<Real>> copy(states.on_gpu() ? expected.size() : 0);
  if (states.on_gpu()) {
    ABSL_RETURN_IF_ERROR(GpuCopy(gpu, copy.data(), state, copy.size() * sizeof(*state)));
    state = copy.data();
  }
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    squares += std::norm(std::complex<double>(state[i]) - expected[i]);
  }
  return std::sqrt(squares);
}

}  // namespace

absl::StatusOr<Workload> Workload::Create(const Settings& settings) {
  const Encoding& encoding = settings.encoding;
  ABSL_ASSIGN_OR_RETURN(auto plan, kernels::MakePlan({.encoding = encoding.name,
                                                      .qubits = encoding.qubits,
                                                      .rows = 1,
                                                      .columns = settings.columns}));
  const auto* basis = std::get_if<kernels::Basis>(&plan.family());
  const double end =
      basis == nullptr || basis->from_bits ? 2 : static_cast<double>(plan.shape.amplitudes());
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): runs should be alike.
  std::uniform_real_distribution<double> draw(0, end);
  const kernels::cpu::Backend cpu(1);
  kernels::cpu::Context context;

  Workload workload;
  workload.gpu_ = settings.stream.gpu.value_or(0);
  const size_t each = settings.input_bytes() + settings.output_bytes() / settings.rows;
  workload.batches_.resize(std::clamp<size_t>(kWorkloadBytes / settings.clients / each, 1, 510) |
                           1U);
  for (Batch& batch : workload.batches_) {
    batch.values.resize(settings.rows * settings.columns);
    for (double& value : batch.values)
      value = basis != nullptr ? std::floor(draw(random)) : draw(random);
    batch.sampled_row = random() % settings.rows;
    batch.expected.resize(plan.shape.amplitudes());
    const kernels::Arrays arrays = {
        reinterpret_cast<const std::byte*>(&batch.values[batch.sampled_row * settings.columns]),
        reinterpret_cast<std::byte*>(batch.expected.data())};
    ABSL_RETURN_IF_ERROR(RunWhole(cpu.WriteStates(plan, arrays), context));
  }
  return workload;
}

absl::Status Workload::Check(uint64_t number, const Array& states) const {
  const Batch& batch = batches_[number % size()];
  const bool single = states.type() == DataType::kComplex64;
  ABSL_ASSIGN_OR_RETURN(
      auto distance, (single ? Distance<float> : Distance<double>)(gpu_, states, batch.sampled_row,
                                                                   batch.expected));
  if (distance <= (single ? 5e-6 : 1e-10)) return absl::OkStatus();
  return absl::DataLossError(std::format("batch {}, row {} is {} away from the right state", number,
                                         batch.sampled_row, distance));
}

}  // namespace ketstream::bench
