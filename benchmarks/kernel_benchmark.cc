// Times each CUDA kernel beside its floor, and prints their ratio beside its target.
// docs/performance.md has the method.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <format>
#include <iostream>
#include <map>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "benchmarks/floors.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"
#include "tests/support/circuits.h"
#include "tests/support/cuda_batch.h"

namespace ketstream::testing {
namespace {

using kernels::Request;
using kernels::ScalarType;
using kernels::Task;

constexpr uint64_t kOutputBytes = uint64_t{1} << 30U;

// The median of seven runs after one to warm up, in milliseconds.
double Time(absl::FunctionRef<void()> launch) {
  std::array<cudaEvent_t, 8> events = {};
  for (cudaEvent_t& event : events) CheckCuda(cudaEventCreate(&event));
  for (cudaEvent_t event : events) {
    launch();
    CheckCuda(cudaEventRecord(event, nullptr));
  }
  CheckCuda(cudaDeviceSynchronize());
  std::array<float, events.size() - 1> times = {};
  for (size_t i = 0; i < times.size(); ++i) {
    CheckCuda(cudaEventElapsedTime(&times[i], events[i], events[i + 1]));
  }
  for (cudaEvent_t event : events) CheckCuda(cudaEventDestroy(event));
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// The largest allowed ratio to the floor, or zero where none is set.
double Target(const std::string& encoding, int64_t qubits) {
  constexpr std::array kQubits = {4, 10, 12, 16, 20, 24};
  const auto* found = std::ranges::find(kQubits, qubits);
  if (encoding == "amplitude" && qubits >= 14 && qubits <= 20) return 1.15;
  if ((encoding == "iqp" || encoding == "qiskit-zz") && (qubits == 16 || qubits == 20)) return 2.2;
  if (found == kQubits.end() || encoding == "qiskit-zz" || encoding == "pennylane-iqp") return 0;
  const auto i = found - kQubits.begin();
  if (encoding == "amplitude") return qubits == 4 ? 1.4 : std::array{1.2, 1.5}[qubits / 24];
  if (encoding == "iqp") return std::array{3.0, 2.0, 2.0, 0.0, 0.0, 6.5}[i];
  if (qubits == 4) return 1.6;
  return encoding.ends_with("basis") ? 1.05 : 1.15;
}

struct Times {
  double kernel;
  double floor;
};

Times Measure(Request request) {
  const kernels::cuda::Backend gpu = *kernels::cuda::Backend::Create({});
  // Up to 2^20 random values, repeated to fill the batch.
  Random random(1);
  Request sample = request;
  sample.rows = 1;
  if (request.encoding == "amplitude") {
    sample.columns = std::min<uint64_t>(request.columns * request.rows, 1 << 20);
  } else {
    sample.rows = std::min<uint64_t>(request.rows, 2048);
  }
  const Batch batch = request.circuit != nullptr ? BatchFor(*request.circuit, sample, random)
                                                 : RandomBatch(sample, random, 3);
  request.weights = batch.request.weights;
  if (request.columns == 0) request.columns = batch.request.columns;
  const kernels::Plan plan = *kernels::MakePlan(request, {.max_rows = kernels::kMaxRows});
  CudaBatch memory(gpu, plan, batch.Bytes());
  const kernels::Arrays& buffers = memory.arrays();
  const kernels::Loops loops = gpu.WriteStates(plan, buffers);

  const uint64_t reads = request.encoding == "amplitude" ? plan.shape.input_bytes() : 0;
  const Times times = {
      .kernel = Time([&] { CHECK_OK(RunWhole(loops, memory.context())); }),
      .floor = Time(
          [&] { LaunchFloor(buffers.input, reads, buffers.output, plan.shape.output_bytes()); })};
  if (memory.FirstFault() != kernels::kNoFault) std::abort();
  return times;
}

void Run(benchmark::State& state, const Request& request, bool has_target) {
  Times times = {};
  while (state.KeepRunning()) {
    times = Measure(request);
    state.SetIterationTime(times.kernel / 1000);
  }
  double ratio = times.kernel / times.floor;
  double target = has_target ? Target(request.encoding, request.qubits) : 0;
  state.counters["floor_ms"] = times.floor;
  state.counters["ratio"] = ratio;
  std::string label = std::format("{:.2f} x floor", ratio);
  const auto judge = [&] {
    if (target > 0) label += std::format(", target {}{}", target, ratio <= target ? "" : " MISSED");
  };
  judge();
  if (has_target && request.encoding == "qiskit-zz" && Target("iqp", request.qubits) > 0) {
    Request iqp = request;
    iqp.encoding = "iqp";
    ratio = times.kernel / Measure(iqp).kernel;
    target = 1.3;
    state.counters["ratio_to_iqp"] = ratio;
    label += std::format(", {:.2f} x iqp", ratio);
    judge();
  }
  if (target > 0) state.counters["target"] = target;
  state.SetLabel(label);
}

// A request with no rows gets 1 GiB of output.
void Add(Request request, std::string_view variant = "", bool has_target = true) {
  if (request.rows == 0) request.rows = kOutputBytes / SizeOf(request.output) >> request.qubits;
  if (request.encoding == "amplitude" && request.columns == 0) {
    request.columns = uint64_t{1} << request.qubits;
  }
  const std::string name =
      std::format("{}{}/{}/{}/{}", request.encoding, variant, NameOf(request.input),
                  NameOf(request.output), request.qubits);
  benchmark::RegisterBenchmark(name, Run, request, has_target)
      ->UseManualTime()
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
}

// 2^26 amplitudes in either precision. A target is in milliseconds, or a ratio to `peer`.
void AddCircuit(std::string_view name, const kernels::circuit::Circuit& circuit, ScalarType output,
                double target = 0, const char* peer = nullptr) {
  const Request request = {.qubits = circuit.qubits,
                           .rows = uint64_t{1} << (26 - circuit.qubits),
                           .output = output,
                           .circuit = std::make_shared<const kernels::circuit::Circuit>(circuit)};
  const auto run = [=](benchmark::State& state) {
    double figure = 0;
    while (state.KeepRunning()) state.SetIterationTime((figure = Measure(request).kernel) / 1000);
    std::string label = std::format("{} gates", circuit.gates.size());
    if (peer != nullptr) {
      figure /=
          Measure(
              {.encoding = peer, .qubits = request.qubits, .rows = request.rows, .output = output})
              .kernel;
      label += std::format(", {:.2f} x {}", figure, peer);
    }
    if (target > 0)
      label += std::format(", target {:.3g}{}", target, figure <= target ? "" : " MISSED");
    state.SetLabel(label);
  };
  benchmark::RegisterBenchmark(
      std::format("circuit+{}/{}/{}", name, NameOf(output), circuit.qubits), run)
      ->UseManualTime()
      ->Iterations(1)
      ->Unit(benchmark::kMillisecond);
}

// One of a training step's two calls: 256 rows through the reference circuit, to Z on each qubit.
void RunTraining(benchmark::State& state, int qubits, ScalarType output,
                 const kernels::Operation* operation) {
  const kernels::cuda::Backend gpu = *kernels::cuda::Backend::Create({});
  Random random(1);
  Batch batch = BatchFor(LayersCircuit(qubits, 4), {.rows = 256, .output = output}, random);
  batch.request.use.gradient = true;
  std::vector<kernels::Observable> observables;
  for (uint32_t q = 0; std::cmp_less(q, qubits); ++q) observables.push_back({{1, "Z", {q}}});
  const Task task = *operation->check(
      *MakePlan(batch.request),
      {.observables = observables, .row_gradient = true, .method = kernels::MethodChoice::kStates});
  const auto procedure = std::get<kernels::Operation::PlanGroups>(operation->plan)(
      gpu, task, gpu.traits().group_bytes);
  CHECK_EQ(procedure->group_rows(), task.plan.shape.rows);
  CudaBatch memory(batch.Bytes(), task.inputs.bytes(), task.outputs.bytes(),
                   procedure->scratch_bytes());
  const kernels::Loops loops = procedure->GroupAt({}, memory.arrays());
  while (state.KeepRunning())
    state.SetIterationTime(Time([&] { CHECK_OK(RunWhole(loops, memory.context())); }) / 1000);
}

void AddTraining(int qubits, ScalarType output) {
  for (const auto& [name, operation] : {std::pair("expect", &kernels::operations::kExpectations),
                                        {"gradient", &kernels::operations::kGradient}}) {
    benchmark::RegisterBenchmark(std::format("training+{}/{}/{}", name, NameOf(output), qubits),
                                 RunTraining, qubits, output, operation)
        ->UseManualTime()
        ->Iterations(1)
        ->Unit(benchmark::kMillisecond);
  }
}

void AddCircuits() {
  for (const ScalarType output : {ScalarType::kComplex128, ScalarType::kComplex64}) {
    const double share = output == ScalarType::kComplex64 ? 0.65 : 1;
    for (const auto& [qubits, target] :
         {std::pair(4, 1.5), {8, 0}, {10, 1.6}, {12, 2}, {16, 3}, {20, 3.8}, {24, 0}}) {
      AddCircuit("reference", LayersCircuit(qubits, 4), output, share * target);
    }
    for (const int qubits : {10, 16, 20}) {
      AddCircuit("ring", LayersCircuit(qubits, 4, "ring"), output);
      AddCircuit("all_pairs", LayersCircuit(qubits, 4, "all"), output);
      AddCircuit("100_layers", LayersCircuit(qubits, 100), output);
      AddCircuit("zz", ZzCircuit(qubits), output, 2, "qiskit-zz");
    }
    for (const int qubits : {10, 16}) AddTraining(qubits, output);
  }
}

void AddAll() {
  AddCircuits();
  constexpr std::array kTypes = {std::pair{ScalarType::kFloat64, ScalarType::kComplex128},
                                 std::pair{ScalarType::kFloat32, ScalarType::kComplex64},
                                 std::pair{ScalarType::kFloat32, ScalarType::kComplex128},
                                 std::pair{ScalarType::kFloat64, ScalarType::kComplex64}};
  for (const kernels::Encoding& encoding : kernels::Encodings()) {
    const std::string name(encoding.name);
    // Only amplitude reads enough for the mixed types to differ from the others.
    for (const auto& [input, output] : std::span(kTypes).first(name == "amplitude" ? 4 : 2)) {
      for (int qubits = 4; qubits <= 24; ++qubits) {
        Add({.encoding = name, .qubits = qubits, .input = input, .output = output});
      }
    }
  }
  for (const int qubits : {4, 10, 12, 16, 20, 24}) {
    Add({.encoding = "amplitude", .qubits = qubits, .input = ScalarType::kComplex128});
    Add({.encoding = "amplitude", .qubits = qubits, .columns = (uint64_t{1} << qubits) - 1},
        "+odd");
    Add({.encoding = "qiskit-z", .qubits = qubits, .options = {.reps = 10}}, "+reps10");
    Add({.encoding = "qiskit-zz", .qubits = qubits, .options = {.reps = 10}}, "+reps10", false);
    for (const char* name : {"amplitude", "angle", "iqp"}) {
      Add({.encoding = name, .qubits = qubits, .rows = 1}, "+one_row", false);
    }
  }
  for (const auto& [input, output] : std::span(kTypes).first(2)) {
    Add({.encoding = "amplitude", .qubits = 10, .columns = 784, .input = input, .output = output},
        "+784");
  }
}

}  // namespace
}  // namespace ketstream::testing

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  if (!ketstream::testing::HasGpu()) {
    std::cerr << "This benchmark needs a GPU.\n";
    return 1;
  }
  cudaDeviceProp device = {};
  ketstream::testing::CheckCuda(cudaGetDeviceProperties(&device, 0));
  benchmark::AddCustomContext("gpu", device.name);
  ketstream::testing::AddAll();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
