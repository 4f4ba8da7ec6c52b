// Times the CPU's two executors beside each other, on one thread.
// Raise kMostSmallQubits to see where the tiles overtake the small executor.
#include <benchmark/benchmark.h>

#include <format>

#include "absl/log/check.h"
#include "kernels/cpu/backend.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {
namespace {

// One operation on 32 rows, with Z on each qubit for its observables.
void TimeOperation(benchmark::State& state, const kernels::circuit::Circuit& circuit,
                   const kernels::Operation* operation, kernels::ScalarType output,
                   int most_small_qubits) {
  const kernels::cpu::Backend backend(1, most_small_qubits);
  Random random(1);
  const Batch batch = BatchFor(circuit, {.rows = 32, .output = output}, random);
  kernels::Arguments arguments = {.row_gradient = true};
  for (uint32_t q = 0; std::cmp_less(q, circuit.qubits); ++q)
    arguments.observables.push_back({{1, "Z", {q}}});
  const kernels::Task task = *operation->check(*MakePlan(batch.request), arguments);
  const auto procedure = std::get<kernels::Operation::PlanGroups>(operation->plan)(
      backend, task, backend.traits().group_bytes);
  std::vector<std::byte> input = batch.Bytes();
  // Bytes of 0x3F make cotangents of a moderate size in either precision.
  input.resize(task.inputs.bytes(), std::byte{0x3F});
  std::vector<std::byte> results(task.outputs.bytes());
  std::vector<std::byte> scratch(procedure->scratch_bytes());
  kernels::cpu::Context context;
  while (state.KeepRunning()) {
    for (int64_t row = 0; row < task.plan.shape.rows; row += procedure->group_rows())
      CHECK_OK(RunWhole(procedure->GroupAt(row, {input.data(), results.data(), scratch.data()}),
                        context));
  }
  CHECK_EQ(context.first_fault.load(), kernels::kNoFault);
}

void AddCircuit(std::string_view name, const kernels::circuit::Circuit& circuit) {
  for (const auto output : {kernels::ScalarType::kComplex128, kernels::ScalarType::kComplex64}) {
    for (const auto* operation :
         {&kernels::operations::kExpectations, &kernels::operations::kGradient}) {
      for (const int most : {0, kernels::circuit::kMostSmallQubits}) {
        benchmark::RegisterBenchmark(
            std::format("{}/{}/{}/{}/{}", name, NameOf(output), circuit.qubits, operation->name,
                        most > 0 ? "small" : "tiles"),
            TimeOperation, circuit, operation, output, most)
            ->MinTime(0.02)
            ->Unit(benchmark::kMicrosecond);
      }
    }
  }
}

}  // namespace
}  // namespace ketstream::testing

int main(int argc, char** argv) {
  namespace testing = ketstream::testing;
  benchmark::Initialize(&argc, argv);
  for (int qubits = 2; qubits <= ketstream::kernels::circuit::kMostSmallQubits; qubits += 2) {
    testing::AddCircuit("reference", testing::LayersCircuit(qubits, 4));
    testing::AddCircuit("all_pairs", testing::LayersCircuit(qubits, 4, "all"));
    testing::AddCircuit("zz", testing::ZzCircuit(qubits));
  }
  benchmark::RunSpecifiedBenchmarks();
}
