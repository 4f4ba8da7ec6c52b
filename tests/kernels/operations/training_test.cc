// Expectations against the oracle's states, and gradients against its finite differences.
#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

#include "common/error.h"
#include "common/sizes.h"
#include "tests/kernels/operations/problem.h"

namespace ketstream::testing {
namespace {

class TrainingTest : public ProblemTest {};
KETSTREAM_ON_BACKENDS(TrainingTest, "cpu_small", "cpu_tiles", "emulated_gpu", "cuda_small",
                      "cuda_tiles", "cuda_48k");

TEST_P(TrainingTest, RandomCircuits) {
  for (int qubits = 1; qubits <= 15; ++qubits) {
    for (int i = 0; i < (qubits > 9 ? 2 : 12); ++i) {
      ASSERT_NO_FATAL_FAILURE(
          CheckCircuit(RandomCircuit(qubits, static_cast<int>(Between(random(), 0, 70)), random()),
                       Between(random(), 1, qubits > 9 ? 2 : 19), i % 2 * Between(random(), 1, 5)));
    }
  }
}

// Finite differences hold each executor only to 1e-7, and this holds the two to each other.
TEST_P(TrainingTest, ResultsEqualThoseOfTheCpusTiles) {
  const std::unique_ptr<Backend> tiles = MakeBackend("cpu_tiles");
  for (int i = 0; i < 120; ++i) {
    const auto circuit =
        RandomCircuit(1 + i % 13, static_cast<int>(Between(random(), 0, 60)), random());
    const Problem problem = ProblemOf(
        BatchFor(circuit, {.rows = static_cast<uint64_t>(Between(random(), 1, 14))}, random()),
        Between(random(), 0, 3));
    for (const Operation* operation : {&kExpectations, &kGradient}) {
      if (operation == &kExpectations && problem.is_of_states()) continue;
      const Task task = problem.TaskFor(*operation);
      const auto results_of = [&](Backend& each) {
        std::vector<std::byte> output = each.Train(*operation, task, problem.Input(), kLargeGroups);
        return ValuesIn(output, ScalarType::kFloat64);
      };
      EXPECT_LE(Distance(results_of(backend()), results_of(*tiles)), 1e-11)
          << operation->name << " of circuit " << i;
    }
  }
}

// One of a Jacobian's two arrays, as [row][output][variable], times the cotangents. The result has
// a row's own values, or if `sums_rows` the total over the rows.
std::vector<Value> Contracted(std::span<const Value> jacobian, const Problem& problem,
                              bool sums_rows) {
  const size_t rows = problem.batch.request.rows;
  const size_t outputs = problem.cotangents.size() / rows;
  const size_t variables = jacobian.size() / problem.cotangents.size();
  std::vector<Value> gradient(variables * (sums_rows ? 1 : rows));
  for (size_t i = 0; i < jacobian.size(); ++i) {
    const size_t row = sums_rows ? 0 : i / variables / outputs;
    gradient[row * variables + i % variables] += problem.cotangents[i / variables] * jacobian[i];
  }
  return gradient;
}

TEST_P(TrainingTest, JacobianTimesCotangentsIsTheGradient) {
  for (int i = 0; i < 52; ++i) {
    const auto circuit =
        RandomCircuit(1 + i % 13, static_cast<int>(Between(random(), 0, 40)), random());
    const Request request = {.rows = static_cast<uint64_t>(Between(random(), 1, 11))};
    Problem problem = ProblemOf(BatchFor(circuit, request, random()), Between(random(), 1, 4));
    if (i % 4 == 0) problem.observables.back().push_back({0.5, "1", {0}});
    const auto arrays_of = [&](const Operation& operation, std::span<const std::byte> input) {
      const Task task = problem.TaskFor(operation);
      std::vector<std::byte> output =
          backend().Train(operation, task, input, 4 * 32 << circuit.qubits);
      const std::span all(output);
      return std::pair(ValuesIn(all.first(task.outputs.arrays[0].bytes()), ScalarType::kFloat64),
                       ValuesIn(all.subspan(task.outputs.OffsetOf(1)), ScalarType::kFloat64));
    };
    const auto [of_weights, of_rows] = arrays_of(kGradient, problem.Input());
    const auto [by_weights, by_rows] =
        arrays_of(kernels::operations::kJacobian, problem.batch.Bytes());
    EXPECT_LE(Distance(Contracted(by_weights, problem, true), of_weights), 1e-11) << i;
    EXPECT_LE(Distance(Contracted(by_rows, problem, false), of_rows), 1e-11) << i;
  }
}

// The oracle knows no such start, so the same circuit with its weights apart is the reference.
TEST_P(TrainingTest, AmplitudesBehindTheRowsOwnWeights) {
  for (int qubits = 1; qubits <= 13; ++qubits) {
    kernels::circuit::Circuit circuit = RandomCircuit(qubits, 20, random());
    while (!circuit.amplitude_pad) circuit = RandomCircuit(qubits, 20, random());
    const Problem apart = ProblemOf(BatchFor(circuit, {.rows = 1}, random()), qubits % 3);
    const std::vector<double>& weights = apart.batch.request.weights;
    for (kernels::circuit::Node& node : circuit.nodes) {
      using kernels::circuit::Function;
      if (node.function == Function::kInput) node.index += weights.size();
      if (node.function == Function::kWeight) node.function = Function::kInput;
    }
    circuit.start_columns.first = std::ssize(weights);
    circuit.inputs += std::exchange(circuit.weights, 0);
    Problem joined = apart;
    joined.batch.values.insert(joined.batch.values.begin(), weights.begin(), weights.end());
    joined.batch.request.weights.clear();
    joined.batch.request.columns = circuit.inputs;
    joined.batch.request.circuit = std::make_shared<const kernels::circuit::Circuit>(circuit);
    const auto gradients_of = [&](const Problem& problem) {
      const Task task = problem.TaskFor(kGradient);
      std::vector<std::byte> output =
          backend().Train(kGradient, task, problem.Input(), kLargeGroups);
      output.erase(output.begin() + static_cast<int64_t>(task.outputs.arrays[0].bytes()),
                   output.begin() + static_cast<int64_t>(task.outputs.OffsetOf(1)));
      return ValuesIn(output, ScalarType::kFloat64);
    };
    EXPECT_LE(Distance(gradients_of(joined), gradients_of(apart)), 1e-11) << qubits;
  }
}

// Values after the amplitudes change nothing, and a padding is as if the row held it.
TEST_P(TrainingTest, AmplitudesOfSomeColumnsThatArePaddedOnSomeQubits) {
  for (int qubits = 3; qubits <= 13; ++qubits) {
    kernels::circuit::Circuit circuit = RandomCircuit(qubits, 20, random());
    for (kernels::circuit::Node& node : circuit.nodes) node.index %= 3;
    circuit.weights = 3;
    circuit.inputs = 4;
    circuit.amplitude_pad = 0;
    Problem whole = ProblemOf(BatchFor(circuit, {.rows = 1}, random()), qubits % 3);
    Problem partly = whole;
    circuit.amplitude_pad = whole.batch.values[3].real();
    circuit.start_columns = {.after = 1, .padded = 4};
    partly.batch.values[3] = 7;
    partly.batch.request.circuit = std::make_shared<const kernels::circuit::Circuit>(circuit);
    const auto gradients_of = [&](const Problem& problem) {
      const Task task = problem.TaskFor(kGradient);
      std::vector<std::byte> output =
          backend().Train(kGradient, task, problem.Input(), kLargeGroups);
      output.erase(output.begin(), output.begin() + static_cast<int64_t>(task.outputs.OffsetOf(1)));
      return ValuesIn(output, ScalarType::kFloat64);
    };
    auto expected = gradients_of(whole);
    expected[3] = 0;
    EXPECT_LE(Distance(gradients_of(partly), expected), 1e-11) << qubits;
  }
}

TEST_P(TrainingTest, ProbabilitiesOfAnyQubitsInAnyOrder) {
  for (int qubits = 1; qubits <= 16; ++qubits) {
    for (int i = 0; i < (qubits > 9 ? 2 : 8); ++i) {
      const Request request = {
          .rows = static_cast<uint64_t>(Between(random(), 1, qubits > 9 ? 2 : 9)),
          .output = kOutputs[i % 2]};
      Problem problem = {BatchFor(RandomCircuit(qubits, 3 * qubits, random()), request, random())};
      problem.measured.resize(qubits);
      std::iota(problem.measured.begin(), problem.measured.end(), 0);
      std::ranges::shuffle(problem.measured, random());
      // One qubit of many has the most partial sums to fold.
      problem.measured.resize(i == 0 ? 1 : Between(random(), 1, qubits));
      problem.cotangents = RandomValues(request.rows << problem.measured.size(), false);
      ASSERT_NO_FATAL_FAILURE(Check(problem));
    }
  }
}

TEST_P(TrainingTest, LayersAndLongCircuits) {
  for (const int qubits : {3, 6, 10, 13}) {
    CheckCircuit(LayersCircuit(qubits, 2, "ring"), 2, 3);
    CheckCircuit(ZzCircuit(qubits), 1, 0);
  }
  for (const int qubits : {2, 5, 7}) CheckCircuit(RandomCircuit(qubits, 2500, random()), 2, 2);
}

// The kernels choose a controlled gate's amplitudes by a mask, which has a pattern for each way of
// placing closed and open controls among a thread's four qubits.
TEST_P(TrainingTest, EveryPatternOfControls) {
  for (uint32_t pattern = 0; pattern < 4 * 27; ++pattern) {
    CircuitBuilder builder(4);
    for (uint32_t q = 0; q < 4; ++q) builder.Rotate("X", {q}, builder.NewWeight());
    const uint32_t target = pattern % 4;
    Gate& gate = builder.Rotate("Y", {target}, builder.Input(0));
    for (uint32_t k = 1, rest = pattern / 4; k < 4; ++k, rest /= 3) {
      if (rest % 3 > 0)
        (rest % 3 == 1 ? gate.controls : gate.open_controls).push_back((target + k) % 4);
    }
    for (const ScalarType output : kOutputs) {
      const Batch batch = BatchFor(builder.circuit, {.rows = 2, .output = output}, random());
      ASSERT_NO_FATAL_FAILURE(ExpectOracle(batch));
      ASSERT_NO_FATAL_FAILURE(Check(ProblemOf(batch, 0))) << pattern;
    }
  }
}

void AddRealGate(CircuitBuilder& builder, uint32_t q, int64_t kind) {
  if (kind == 0) builder.Add(Gate::Kind::kH, {q});
  if (kind == 1) builder.Add(Gate::Kind::kX, {q});
  if (kind > 1) builder.Rotate("Y", {q}, kind == 2 ? builder.Input(0) : builder.NewWeight());
}

void AddLayer(CircuitBuilder& builder, bool real_first, Random& random) {
  const auto qubits = static_cast<uint32_t>(builder.circuit.qubits);
  for (uint32_t q = 0; q < qubits; ++q) {
    if (real_first) AddRealGate(builder, q, Between(random, 0, 4));
    if (Between(random, 0, 1) == 0) builder.Phase(builder.NewWeight(), {q});
    if (Between(random, 0, 2) > 0) builder.Rotate("Z", {q}, builder.NewWeight());
    if (!real_first) AddRealGate(builder, q, Between(random, 0, 4));
  }
  for (uint32_t q = 0; q < qubits; ++q) builder.Cx(q, (q + 1) % qubits);
}

// In one order the layers are real and their inverses are mirrors, and in the other the reverse.
TEST_P(TrainingTest, RealGatesBesideDiagonalOnes) {
  for (int i = 0; i < 24; ++i) {
    CircuitBuilder builder(static_cast<int>(Between(random(), 2, 7)));
    for (int layer = 0; layer < 3; ++layer) AddLayer(builder, i % 2 == 0, random());
    ASSERT_NO_FATAL_FAILURE(CheckCircuit(builder.circuit, 2, i / 2 % 2 * int64_t{3}));
  }
}

// A layer of gates with nothing on their diagonals scales its amplitudes far up and down again.
kernels::circuit::Circuit CircuitWithFlips(int qubits, Gate::Kind flip) {
  CircuitBuilder builder(qubits);
  const auto count = static_cast<uint32_t>(qubits);
  for (uint32_t q = 0; q < count; ++q) builder.Rotate("X", {q}, builder.NewWeight());
  for (uint32_t q = 0; q < count; ++q) builder.Rotate("Y", {q}, builder.Input(0));
  for (uint32_t q = 0; q < count; ++q) builder.Cx(q, (q + 1) % count);
  for (uint32_t q = 0; q < count; ++q) {
    builder.Add(flip, {q});
    builder.Rotate("Z", {q}, builder.NewWeight());
  }
  return builder.circuit;
}

TEST_P(TrainingTest, GradientIsProportionalToCotangentsOfAnySize) {
  const auto gradient_of = [&](const Problem& problem, double size) {
    std::vector<std::byte> output =
        backend().Train(kGradient, problem.TaskFor(kGradient), problem.Input(), kLargeGroups);
    std::vector<Value> values = ValuesIn(output, ScalarType::kFloat64);
    for (Value& each : values) each /= size;
    return values;
  };
  for (int i = 0; i < 24; ++i) {
    const ScalarType output = kOutputs[i % 2];
    const auto circuit =
        CircuitWithFlips(i % 3 == 0 ? 9 : 4, i / 2 % 2 == 0 ? Gate::Kind::kY : Gate::Kind::kX);
    const Problem plain = ProblemOf(BatchFor(circuit, {.rows = 3, .output = output}, random()),
                                    i / 4 % 3 * int64_t{3});
    const std::vector<Value> expected = gradient_of(plain, 1);
    const int exponent = output == ScalarType::kComplex64 ? 100 : 900;
    for (const double size : {std::ldexp(1, exponent), std::ldexp(1, -exponent)}) {
      Problem scaled = plain;
      // With six observables their coefficients have the size, and otherwise the cotangents do.
      if (plain.observables.size() == 6) {
        for (Observable& observable : scaled.observables) {
          for (auto& term : observable) term.coefficient *= size;
        }
      } else {
        for (Value& each : scaled.cotangents) each *= size;
      }
      ASSERT_EQ(gradient_of(scaled, size), expected) << i << ", times " << size;
    }
  }
}

TEST_P(TrainingTest, EveryEncodingButTheBases) {
  for (const kernels::Encoding& encoding : kernels::Encodings()) {
    if (encoding.name.ends_with("basis")) continue;
    for (const int qubits : {2, 3, 7, 13}) {
      kernels::Request request = {
          .encoding = std::string(encoding.name), .qubits = qubits, .rows = qubits < 9 ? 3U : 1U};
      const auto [fewest, most] = ColumnRange(encoding.row_length, qubits);
      request.columns = Between(random(), static_cast<int64_t>(fewest), static_cast<int64_t>(most));
      request.options = RandomOptions(request, random());
      if (qubits == 3)
        request.input =
            encoding.name == "amplitude" ? ScalarType::kComplex128 : ScalarType::kFloat32;
      ASSERT_NO_FATAL_FAILURE(
          Check(ProblemOf(RandomBatch(request, random(), 2), qubits == 7 ? 4 : 0)));
    }
  }
}

TEST_P(TrainingTest, MoreObservablesAndTermsThanAreTakenAtOnce) {
  const Batch batch = BatchFor(LayersCircuit(5, 2), {.rows = 3}, random());
  Check(ProblemOf(batch, 100));
  Check(ProblemOf(batch, 3, 900));
}

// At 2 qubits a state is less than one thread's share, and at 13 the terms reach into another tile.
TEST_P(TrainingTest, LongSumsOnShortAndLongRows) {
  for (const int qubits : {2, 4, 7, 13}) {
    for (const ScalarType output : {ScalarType::kComplex128, ScalarType::kComplex64}) {
      Problem problem =
          ProblemOf(BatchFor(LayersCircuit(qubits, 1), {.rows = 2, .output = output}, random()), 1);
      problem.observables = {RandomObservable(qubits, 300)};
      Check(problem);
    }
  }
}

TEST_P(TrainingTest, BitsDontDependOnTheGroups) {
  for (const auto [qubits, rows] : {std::pair(3, 1500U), {9, 70U}, {14, 5U}}) {
    const Problem problem =
        ProblemOf(BatchFor(LayersCircuit(qubits, 2), {.rows = rows}, random()), 3);
    for (const Operation* operation : {&kExpectations, &kGradient}) {
      const Task task = problem.TaskFor(*operation);
      EXPECT_TRUE(backend().Train(*operation, task, problem.Input(), kLargeGroups) ==
                  backend().Train(*operation, task, problem.Input(), 100'000));
    }
  }
}

TEST_P(TrainingTest, NoRowsGiveZeros) {
  const Problem problem = ProblemOf(BatchFor(LayersCircuit(3, 1), {.rows = 0}, random()), 1);
  EXPECT_THAT(backend().Train(kGradient, problem.TaskFor(kGradient), {}, kLargeGroups),
              ::testing::AllOf(::testing::SizeIs(48), ::testing::Each(std::byte{0})));
}

using HugeTrainingTest = TrainingTest;
KETSTREAM_ON_BACKENDS(HugeTrainingTest, "cpu", "cuda");

TEST_P(HugeTrainingTest, WideRows) {
  constexpr int kQubits = 27;
  const Problem problem = {
      RandomBatch({.encoding = "qiskit-z", .qubits = kQubits, .rows = 1, .options = {.reps = 1}},
                  random(), 1),
      {{{1, "X", {0}}, {1, "X", {13}}, {1, "X", {26}}}},
      {1}};
  std::vector<std::byte> output =
      backend().Train(kGradient, problem.TaskFor(kGradient), problem.Input(), kLargeGroups);
  const std::vector<Value> gradient = ValuesIn(output, ScalarType::kFloat64);
  for (int q = 0; q < kQubits; ++q) {
    const double expected = q % 13 == 0 ? -2 * std::sin(2 * problem.batch.values[q].real()) : 0;
    EXPECT_NEAR(gradient[q].real(), expected, 1e-12) << q;
  }
}

}  // namespace
}  // namespace ketstream::testing
