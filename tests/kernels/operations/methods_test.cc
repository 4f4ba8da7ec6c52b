// Chains, light cones and growing states against the state vector, which training_test.cc holds to
// the oracle.
#include <gmock/gmock.h>

#include <numeric>

#include "kernels/operations/methods/choice.h"
#include "tests/kernels/operations/problem.h"

namespace ketstream::testing {
namespace {

using kernels::MethodChoice;
using kernels::Space;
using kernels::circuit::Circuit;
using ::testing::HasSubstr;

constexpr std::array kMethods = {MethodChoice::kChain, MethodChoice::kConeChains,
                                 MethodChoice::kConeStates, MethodChoice::kGrowingState};

std::vector<Observable> EachZ(uint32_t qubits) {
  std::vector<Observable> all(qubits);
  for (uint32_t qubit = 0; qubit < qubits; ++qubit) all[qubit] = {{1, "Z", {qubit}}};
  return all;
}

// Layers of RY(w x) on each qubit of a square, and then CX across, down, or both shifted by one.
Circuit GridCircuit(uint32_t side, uint32_t layers) {
  CircuitBuilder builder(static_cast<int>(side * side));
  for (uint32_t layer = 0; layer < layers; ++layer) {
    for (uint32_t q = 0; q < side * side; ++q)
      builder.Rotate("Y", {q},
                     builder.Of(Function::kMultiply, {builder.Input(0), builder.NewWeight()}));
    for (uint32_t q = 0; q < side * side; ++q) {
      const uint32_t along = layer % 2 == 0 ? q % side : q / side;
      if (along % 2 == layer / 2 % 2 && along + 1 < side)
        builder.Cx(q, q + (layer % 2 == 0 ? 1 : side));
    }
  }
  return builder.circuit;
}

class MethodsTest : public ProblemTest {
 protected:
  static absl::StatusOr<Task> Checked(const Problem& problem, const Operation& operation) {
    kernels::Request request = problem.batch.request;
    request.use = operation.use;
    return operation.check(*MakePlan(request), {.observables = problem.observables,
                                                .row_gradient = true,
                                                .measured_qubits = problem.measured,
                                                .method = problem.method});
  }

  std::vector<Value> Results(const Problem& problem, const Operation& operation,
                             uint64_t group_bytes = kLargeGroups) {
    const Task task = *Checked(problem, operation);
    const bool has_cotangents = task.inputs.arrays.size() > 1;
    std::vector<std::byte> output = backend().Train(
        operation, task, has_cotangents ? problem.Input() : problem.batch.Bytes(), group_bytes);
    std::vector<Value> all;
    for (size_t i = 0; i < task.outputs.arrays.size(); ++i) {
      const kernels::NamedArray& own = task.outputs.arrays[i];
      std::ranges::copy(
          ValuesIn(std::span(output).subspan(task.outputs.OffsetOf(i), own.bytes()), own.type),
          std::back_inserter(all));
    }
    return all;
  }

  // Returns how many of the methods could do the problem.
  int ExpectSameByEachMethod(Problem problem) {
    namespace all = kernels::operations;
    const auto operations =
        problem.measured.empty()
            ? std::vector{&kExpectations, &all::kVariances, &kGradient, &all::kJacobian}
            : std::vector{&kProbabilities, &kProbabilityGradient, &all::kProbabilityJacobian};
    const bool is_single = problem.batch.request.output == ScalarType::kComplex64;
    int able = 0;
    for (const Operation* operation : operations) {
      problem.method = MethodChoice::kStates;
      const std::vector<Value> expected = Results(problem, *operation);
      for (const MethodChoice method : kMethods) {
        problem.method = method;
        const absl::StatusOr<Task> task = Checked(problem, *operation);
        if (!task.ok() || task->method == nullptr) continue;
        able += operation == operations.front() ? 1 : 0;
        const std::vector<Value> found = Results(problem, *operation);
        EXPECT_LE(Distance(found, expected), is_single ? 2e-3 : 1e-11)
            << operation->name << " by " << task->method->for_cpu->method->description;
        EXPECT_EQ(found, Results(problem, *operation, 1 << 10))
            << operation->name << " in small groups";
      }
    }
    return able;
  }

  std::string MethodOf(const Circuit& circuit, std::vector<Observable> observables,
                       Space engine = Space::kHost) {
    const Problem problem = {BatchFor(circuit, {.rows = 1}, random()),
                             std::move(observables),
                             {},
                             {},
                             MethodChoice::kCheapest};
    const absl::StatusOr<Task> task = Checked(problem, kGradient);
    if (!task.ok()) return std::string(task.status().message());
    if (task->method == nullptr) return "states";
    const auto& own = engine == Space::kHost ? task->method->for_cpu : task->method->for_gpu;
    return own != nullptr ? own->method->description : "states";
  }
};
KETSTREAM_ON_BACKENDS(MethodsTest, "cpu", "cuda");

// They have every kind of gate, far gates, idle qubits and shared weights.
TEST_P(MethodsTest, RandomCircuits) {
  int able = 0;
  for (int i = 0; i < 150; ++i) {
    SCOPED_TRACE(i);
    Circuit circuit =
        RandomCircuit(9 + i % 3, static_cast<int>(Between(random(), 0, 40)), random());
    if (circuit.amplitude_pad) continue;
    const Request request = {.rows = static_cast<uint64_t>(Between(random(), 1, 9)),
                             .output = kOutputs[i % 5 == 0 ? 0 : 1]};
    Problem problem = ProblemOf(BatchFor(circuit, request, random()), Between(random(), 1, 4));
    if (i % 7 == 0) problem.observables.back().push_back({0.5, "1X0", {0, 8, 3}});
    if (i % 4 == 1) {
      problem.observables.clear();
      problem.measured = {7, 0, 4};
      problem.cotangents = RandomValues(request.rows * 8, false);
    }
    able += ExpectSameByEachMethod(problem);
  }
  EXPECT_GT(able, 200);
}

std::string OneOfXyz(Random& random) { return {"XYZ"[Between(random, 0, 2)]}; }

// Joins two qubits in one of six forms, of which the first two are Clifford gates.
void AddLink(CircuitBuilder& builder, int64_t form, uint32_t a, uint32_t b, Random& random) {
  if (form == 0 || form == 2) builder.Cx(a, b);
  if (form == 1) builder.Add(Gate::Kind::kZ, {b}).open_controls = {a};
  if (form == 2) {
    builder.Rotate("Z", {b}, a % 2 == 0 ? builder.NewWeight() : builder.Constant(0.7));
    builder.Cx(a, b);
  }
  if (form == 3) builder.Rotate(OneOfXyz(random) + OneOfXyz(random), {a, b}, builder.NewWeight());
  if (form == 4) builder.Rotate(OneOfXyz(random), {b}, builder.NewWeight()).controls = {a};
  if (form == 5) builder.Add(Gate::Kind::kH, {b}, {a});
}

// Four layers on nine qubits. They become Clifford gates and RZZ in several ways, and end in gates
// that the terms absorb.
Circuit LayersOnALine(Random& random) {
  CircuitBuilder builder(9);
  for (int layer = 0; layer < 4; ++layer) {
    const int64_t form = Between(random, 0, layer < 3 ? 5 : 1);
    const bool is_reversed = Between(random, 0, 1) == 0;
    for (uint32_t q = 0; q < 9; ++q) {
      const uint32_t right_angles =
          builder.Constant(std::numbers::pi / 2 * static_cast<double>(Between(random, 0, 3)));
      builder.Rotate(OneOfXyz(random), {q},
                     layer == 3 || q == 4 ? right_angles : builder.NewWeight());
      if (layer == 0) builder.Rotate("Y", {q}, builder.Input(0));
    }
    for (uint32_t k = 0; k < 8; ++k)
      AddLink(builder, form, is_reversed ? 8 - k : k, is_reversed ? 7 - k : k + 1, random);
  }
  return builder.circuit;
}

TEST_P(MethodsTest, RandomLayersOnALine) {
  int able = 0;
  for (int i = 0; i < 60; ++i) {
    SCOPED_TRACE(i);
    const Circuit circuit = LayersOnALine(random());
    able += ExpectSameByEachMethod(ProblemOf(BatchFor(circuit, {.rows = 5}, random()), 3));
  }
  EXPECT_GT(able, 225);
}

// The last has vectors that fit no GPU's shared memory, and stages of one site.
TEST_P(MethodsTest, LaddersRingsAndGrids) {
  for (const Circuit& circuit : {LayersCircuit(10, 4), LayersCircuit(10, 2, "ring"),
                                 GridCircuit(4, 3), LayersCircuit(10, 8)}) {
    Problem problem = ProblemOf(BatchFor(circuit, {.rows = 3}, random()), 3);
    problem.observables = {{{1, "Z", {9}}, {-2, "Z", {2}}}, {{1, "Z", {5}}}, {{0.5, "", {}}}};
    EXPECT_EQ(ExpectSameByEachMethod(problem), 4);
  }
}

// Groups of three rows leave a shorter last one, and the segments split those groups again.
TEST_P(MethodsTest, StateGrowsInSeveralSegmentsFromEitherEnd) {
  for (const bool is_reversed : {false, true}) {
    Circuit circuit = LayersCircuit(14, 9);
    for (Gate& gate : circuit.gates) {
      for (Gate::Qubits* qubits : {&gate.qubits, &gate.controls}) {
        for (uint32_t& qubit : *qubits) qubit = is_reversed ? 13 - qubit : qubit;
      }
    }
    Problem problem = ProblemOf(BatchFor(circuit, {.rows = 7}, random()), 14);
    problem.observables = EachZ(14);
    EXPECT_EQ(MethodOf(circuit, EachZ(14)), "a state vector that grows from 8 to 11 to 14 qubits");
    for (const Operation* operation : {&kExpectations, &kGradient}) {
      problem.method = MethodChoice::kStates;
      const std::vector<Value> expected = Results(problem, *operation);
      problem.method = MethodChoice::kGrowingState;
      const std::vector<Value> found = Results(problem, *operation);
      EXPECT_LE(Distance(found, expected), 1e-11);
      EXPECT_EQ(found, Results(problem, *operation, 400 << 10));
    }
  }
}

TEST_P(MethodsTest, RandomEndingsOfCxAndSwap) {
  for (int i = 0; i < 40; ++i) {
    SCOPED_TRACE(i);
    Circuit circuit = LayersCircuit(9, 2);
    for (int k = 0; k < 12; ++k) {
      const auto a = static_cast<uint32_t>(Between(random(), 0, 8));
      const auto b = static_cast<uint32_t>((a + Between(random(), 1, 8)) % 9);
      const std::array<Gate, 4> forms = {
          {{.kind = Gate::Kind::kX, .qubits = {a}, .controls = {b}},
           {.kind = Gate::Kind::kX, .qubits = {b}, .controls = {a}},
           {.kind = Gate::Kind::kSwap, .qubits = {a, b}},
           {.kind = Gate::Kind::kX, .qubits = {a}, .open_controls = {b}}}};
      circuit.gates.push_back(forms.at(Between(random(), 0, i % 4 == 0 ? 3 : 2)));
    }
    Problem problem = ProblemOf(BatchFor(circuit, {.rows = 2}, random()), 4);
    problem.observables.push_back({{1, "XYZY", {1, 2, 5, 6}}});
    if (i % 5 == 0) problem.observables.back().push_back({0.5, "1Y0", {0, 8, 3}});
    problem.method = MethodChoice::kStates;
    const std::vector<Value> expected = Results(problem, kExpectations);
    problem.method = MethodChoice::kGrowingState;
    EXPECT_LE(Distance(Results(problem, kExpectations), expected), 1e-11);
  }
}

TEST_P(MethodsTest, BuiltInEncodingsAgreeWithTheOracle) {
  for (const char* name : {"angle", "qiskit-zz", "pennylane-iqp"}) {
    Request request = {.encoding = name, .qubits = 10, .rows = 3, .columns = 10};
    if (request.encoding != "angle") request.options.entanglement = "linear";
    Problem problem = ProblemOf({request, RandomValues(30, false)}, 4);
    problem.method = MethodChoice::kChain;
    ASSERT_NE(problem.TaskFor(kGradient).method, nullptr);
    Check(problem);
  }
}

TEST_P(MethodsTest, WideCircuitsAreTheSameByChainsAndByCones) {
  for (const Circuit& circuit : {GridCircuit(8, 3), LayersCircuit(60, 3)}) {
    Problem problem = ProblemOf(BatchFor(circuit, {.rows = 6}, random()), 14);
    problem.observables = EachZ(14);
    for (const Operation* operation : {&kExpectations, &kGradient}) {
      problem.method = MethodChoice::kConeStates;
      const std::vector<Value> expected = Results(problem, *operation);
      for (const MethodChoice method : {MethodChoice::kCheapest, MethodChoice::kConeChains}) {
        problem.method = method;
        EXPECT_LE(Distance(Results(problem, *operation), expected), 1e-11);
      }
    }
  }
}

TEST_P(MethodsTest, GpuHasItsOwnChoiceWithFewerSegments) {
  const Circuit ladders = LayersCircuit(16, 9);
  EXPECT_EQ(MethodOf(ladders, EachZ(16)),
            "a state vector that grows from 7 to 10 to 13 to 16 qubits");
  EXPECT_EQ(MethodOf(ladders, EachZ(16), Space::kDevice),
            "a state vector that grows from 12 to 16 qubits");
  EXPECT_EQ(MethodOf(LayersCircuit(12, 9), EachZ(12), Space::kDevice), "states");
  Problem problem = ProblemOf(BatchFor(ladders, {.rows = 3}, random()), 16);
  problem.observables = EachZ(16);
  for (const Operation* operation : {&kExpectations, &kGradient}) {
    problem.method = MethodChoice::kStates;
    const std::vector<Value> expected = Results(problem, *operation);
    problem.method = MethodChoice::kCheapest;
    EXPECT_LE(Distance(Results(problem, *operation), expected), 1e-11);
  }
}

TEST_P(MethodsTest, CheapestMethodIsChosenAndOthersAreRefusedWithTheirSizes) {
  EXPECT_EQ(MethodOf(LayersCircuit(8, 4), EachZ(8)), "states");
  EXPECT_EQ(MethodOf(LayersCircuit(14, 40, "ring"), EachZ(14)), "states");
  EXPECT_EQ(MethodOf(LayersCircuit(16, 4), EachZ(16)), "a chain of 16 qubits and bond 8");
  EXPECT_EQ(MethodOf(LayersCircuit(100, 3, "ring"), EachZ(100)),
            "a chain of 100 qubits and bond 16");
  EXPECT_THAT(MethodOf(GridCircuit(10, 4), EachZ(100)), HasSubstr("100 light cones"));
  EXPECT_EQ(MethodOf(LayersCircuit(24, 7), {{{1, "Z", {0}}}}),
            "a light cone, with a state vector of 7 qubits");
  EXPECT_EQ(MethodOf(LayersCircuit(24, 12), {{{1, "Z", {0}}}}),
            "a state vector that grows from 6 to 9 to 12 qubits");
  EXPECT_EQ(MethodOf(LayersCircuit(40, 12), EachZ(40)),
            "40 qubits are too many for states. A chain can't take the circuit, since its bond is "
            "2^11, and the limit is 2^8. Nor can light cones, since the widest has 40 qubits, and "
            "the limit is 30");
}

}  // namespace
}  // namespace ketstream::testing
