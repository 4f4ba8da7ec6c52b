// Times each engine's two executors beside each other, and says which one the engine chooses. The
// constants in kernels/cpu/executor_costs.cc and kernels/cuda/executor_costs.cc are fitted to this.
//
// The CPU takes 32 rows on one thread. A GPU takes 32 rows, which shows its least time, and then
// enough to fill it. Its times include the launches and the wait.
#include <benchmark/benchmark.h>

#include <format>

#include "absl/log/check.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/compiler/small.h"
#include "kernels/cpu/backend.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"
#include "tests/support/circuits.h"
#if KETSTREAM_CUDA
#include "tests/support/cuda_batch.h"
#endif

namespace ketstream::testing {
namespace {

using kernels::ExecutorChoice;
using Result = kernels::SmallRun::Result;

struct Case {
  kernels::circuit::Circuit circuit;
  kernels::ScalarType output;
  Result result;
  uint64_t rows;
  ExecutorChoice executor;
};

const kernels::Operation& OperationFor(Result result) {
  if (result == Result::kStates) return kernels::operations::kStates;
  return result == Result::kGradients ? kernels::operations::kGradient
                                      : kernels::operations::kExpectations;
}

// One operation, with Z on each qubit for any observables.
class Timed {
 public:
  Timed(const Case& own, const kernels::Backend& backend) {
    Random random(1);
    Batch batch = BatchFor(own.circuit, {.rows = 32, .output = own.output}, random);
    sample_ = batch.Bytes();
    batch.request.rows = own.rows;
    batch.request.use.gradient = true;
    kernels::Arguments arguments = {.row_gradient = true, .method = kernels::MethodChoice::kStates};
    for (uint32_t q = 0; own.result != Result::kStates && std::cmp_less(q, own.circuit.qubits); ++q)
      arguments.observables.push_back({{1, "Z", {q}}});
    const kernels::Operation& operation = OperationFor(own.result);
    task_ = *operation.check(*MakePlan(batch.request, {.max_rows = kernels::kMaxRows}), arguments);
    procedure_ = std::get<kernels::Operation::PlanGroups>(operation.plan)(
        backend, task_, backend.traits().group_bytes);
  }

  const kernels::Task& task() const { return task_; }
  // Some rows, which stand for the others and for any cotangents.
  const std::vector<std::byte>& sample() const { return sample_; }
  uint64_t scratch_bytes() const { return procedure_->scratch_bytes(); }

  void Run(const kernels::Arrays& arrays, kernels::Context& context) const {
    for (int64_t row = 0; row < task_.plan.shape.rows; row += procedure_->group_rows())
      CHECK_OK(RunWhole(procedure_->GroupAt({row}, arrays), context));
  }

  // What the estimates are made from.
  void Describe(benchmark::State& state, bool is_chosen) const {
    const kernels::Program& program = *task_.plan.program;
    const kernels::circuit::SmallCounts& counts = program.small->counts();
    const auto& tiles = *std::get<kernels::Interpreted>(program.family).compiled;
    state.counters = {{"matrices", program.small->work().matrices},
                      {"gadgets", program.small->work().gadgets},
                      {"row_factors", program.small->work().row_factors},
                      {"factors", counts.factors},
                      {"sweeps", counts.sweeps},
                      {"values", counts.values},
                      {"passes", static_cast<double>(tiles.passes().size())},
                      {"pass_gates", tiles.size().pass_gates}};
    state.SetLabel(is_chosen ? "chosen" : "");
  }

 private:
  std::vector<std::byte> sample_;
  kernels::Task task_;
  std::unique_ptr<kernels::Procedure> procedure_;
};

void TimeOnCpu(benchmark::State& state, const Case& own) {
  const kernels::cpu::Backend backend(1, own.executor);
  const Timed timed(own, backend);
  std::vector<std::byte> input = timed.sample();
  // Bytes of 0x3F make cotangents of a moderate size in either precision.
  input.resize(timed.task().inputs.bytes(), std::byte{0x3F});
  std::vector<std::byte> results(timed.task().outputs.bytes());
  std::vector<std::byte> scratch(timed.scratch_bytes());
  kernels::cpu::Context context;
  while (state.KeepRunning()) timed.Run({input.data(), results.data(), scratch.data()}, context);
  CHECK_EQ(context.first_fault.load(), kernels::kNoFault);
  timed.Describe(state, kernels::cpu::Backend(1).IsSmall(timed.task().plan, own.result) ==
                            (own.executor == ExecutorChoice::kSmall));
}

#if KETSTREAM_CUDA
const kernels::cuda::Backend& GpuWith(ExecutorChoice executor) {
  const auto make = [](ExecutorChoice own) {
    return *kernels::cuda::Backend::Create({.executor = own});
  };
  static const auto* const all = new std::array{
      make(ExecutorChoice::kCheapest), make(ExecutorChoice::kSmall), make(ExecutorChoice::kTiles)};
  return all->at(static_cast<size_t>(executor));
}

void TimeOnGpu(benchmark::State& state, const Case& own) {
  const Timed timed(own, GpuWith(own.executor));
  const kernels::Task& task = timed.task();
  const bool is_small = own.executor == ExecutorChoice::kSmall;
  if (GpuWith(own.executor).IsSmall(task.plan, own.result) != is_small)
    return state.SkipWithMessage("it doesn't fit shared memory");
  CudaBatch memory(timed.sample(), task.inputs.bytes(), task.outputs.bytes(),
                   timed.scratch_bytes());
  const auto run = [&] {
    timed.Run(memory.arrays(), memory.context());
    CheckCuda(cudaStreamSynchronize(nullptr));
  };
  run();
  while (state.KeepRunning()) run();
  timed.Describe(state,
                 GpuWith(ExecutorChoice::kCheapest).IsSmall(task.plan, own.result) == is_small);
}
#endif

void Add(std::string_view name, const Case& own) {
  const auto add = [&](std::string_view engine, auto time, uint64_t rows) {
    Case sized = own;
    sized.rows = rows;
    return benchmark::RegisterBenchmark(
               std::format("{}/{}/{}/{}/{}/{}/{}", engine, name, NameOf(own.output),
                           own.circuit.qubits, OperationFor(own.result).name, rows,
                           own.executor == ExecutorChoice::kSmall ? "small" : "tiles"),
               time, sized)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  add("cpu", TimeOnCpu, 32)->MinTime(0.005);
#if KETSTREAM_CUDA
  if (!HasGpu()) return;
  add("gpu", TimeOnGpu, 32)->Iterations(20);
  add("gpu", TimeOnGpu, uint64_t{1} << std::min<int64_t>(23 - own.circuit.qubits, 18))
      ->Iterations(3);
#endif
}

void AddCircuit(std::string_view name, const kernels::circuit::Circuit& circuit) {
  for (const auto output : {kernels::ScalarType::kComplex128, kernels::ScalarType::kComplex64}) {
    for (const Result result : {Result::kStates, Result::kExpectations, Result::kGradients}) {
      for (const ExecutorChoice executor : {ExecutorChoice::kSmall, ExecutorChoice::kTiles})
        Add(name, {circuit, output, result, 0, executor});
    }
  }
}

// RX(x_q) on each qubit, and then layers of three trained rotations on each qubit and a ring. The
// ring is of CX, as in PennyLane's StronglyEntanglingLayers, or of trained, controlled rotations.
kernels::circuit::Circuit EntanglingCircuit(int qubits, int layers, bool trains_ring) {
  const auto n = static_cast<uint32_t>(qubits);
  CircuitBuilder builder(qubits, n);
  for (uint32_t q = 0; q < n; ++q) builder.Rotate("X", {q}, builder.Input(q));
  for (int layer = 0; layer < layers; ++layer) {
    for (uint32_t q = 0; q < n; ++q) {
      for (const char* axis : {"Z", "Y", "Z"}) builder.Rotate(axis, {q}, builder.NewWeight());
    }
    for (uint32_t q = 0; n > 1 && q < n; ++q) {
      if (trains_ring) {
        builder.Rotate("Y", {(q + 1) % n}, builder.NewWeight()).controls = {q};
      } else {
        builder.Cx(q, (q + 1) % n);
      }
    }
  }
  return builder.circuit;
}

}  // namespace
}  // namespace ketstream::testing

int main(int argc, char** argv) {
  namespace testing = ketstream::testing;
  benchmark::Initialize(&argc, argv);
  for (const int qubits : {2, 4, 6, 8, 9, 10, 11, 12}) {
    testing::AddCircuit("reference", testing::LayersCircuit(qubits, 4));
    testing::AddCircuit("deep", testing::LayersCircuit(qubits, 24, "ring"));
    testing::AddCircuit("entangling", testing::EntanglingCircuit(qubits, 3, false));
    testing::AddCircuit("controlled", testing::EntanglingCircuit(qubits, 3, true));
    testing::AddCircuit("zz", testing::ZzCircuit(qubits));
  }
  benchmark::RunSpecifiedBenchmarks();
}
