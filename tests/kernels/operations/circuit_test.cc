// Circuits on both engines, against the oracle.
#include <gmock/gmock.h>

#include "common/error.h"
#include "tests/kernels/kernel_test.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {
namespace {

using ::testing::HasSubstr;

class CircuitTest : public KernelTest {
 protected:
  void ExpectCircuit(const kernels::circuit::Circuit& circuit, uint64_t rows) {
    for (const ScalarType output : kOutputs) {
      ExpectOracle(BatchFor(circuit, {.rows = rows, .output = output}, random()));
    }
  }
};
KETSTREAM_ON_BACKENDS(CircuitTest, "cpu_small", "cpu_tiles", "emulated_gpu", "cuda_small",
                      "cuda_tiles", "cuda_48k");

TEST_P(CircuitTest, RandomCircuitsWithinATile) {
  for (int qubits = 1; qubits <= 12; ++qubits) {
    for (int i = 0; i < (qubits > 9 ? 6 : 25); ++i) {
      SCOPED_TRACE(i);
      const int gates = static_cast<int>(Between(random(), 0, 80));
      ASSERT_NO_FATAL_FAILURE(ExpectCircuit(RandomCircuit(qubits, gates, random()),
                                            Between(random(), 1, qubits > 9 ? 3 : 19)));
    }
  }
}

TEST_P(CircuitTest, RandomCircuitsAcrossTiles) {
  for (const int qubits : {13, 13, 13, 13, 14, 14, 14, 15, 15, 16, 17}) {
    ASSERT_NO_FATAL_FAILURE(
        ExpectCircuit(RandomCircuit(qubits, 100, random()), qubits < 15 ? 3 : 1));
  }
}

TEST_P(CircuitTest, LongCircuitsTakeSeveralPasses) {
  for (const int qubits : {1, 2, 3, 4, 5, 6, 7, 8, 10}) {
    const Batch batch = BatchFor(RandomCircuit(qubits, 2500, random()), {.rows = 3}, random());
    ASSERT_NO_FATAL_FAILURE(ExpectOracle(batch));
  }
}

TEST_P(CircuitTest, LayersOfEveryShape) {
  for (const int qubits : {2, 4, 5, 7, 9, 10, 12, 14}) {
    for (const char* pairs : {"line", "ring", "all"})
      ExpectCircuit(LayersCircuit(qubits, 3, pairs), 1);
    ExpectCircuit(ZzCircuit(qubits), 2);
  }
}

TEST_P(CircuitTest, MoreTermsAndSummandsThanAreHeldAtOnce) {
  constexpr uint32_t kQubits = 10;
  CircuitBuilder builder(kQubits, 3);
  for (uint32_t q = 0; q < kQubits; ++q) builder.Add(Gate::Kind::kH, {q});
  for (uint32_t i = 0; i < 1400; ++i) {
    Gate::Qubits qubits;
    for (uint32_t q = 0; q < kQubits; ++q) {
      if (((i < 1000 ? i : 3 - i % 2) >> q & 1U) != 0) qubits.push_back(q);
    }
    builder.Rotate(std::string(qubits.size(), 'Z'), qubits, builder.Input(i % 3));
  }
  builder.Cx(0, 9);
  builder.Add(Gate::Kind::kH, {9});
  ExpectCircuit(builder.circuit, 1);
}

TEST_P(CircuitTest, RowsOfEveryType) {
  for (const ScalarType input : {ScalarType::kFloat32, ScalarType::kInt64}) {
    ExpectOracle(BatchFor(LayersCircuit(5, 2), {.rows = 3, .input = input}, random()));
  }
  CircuitBuilder builder(14, 9000);
  builder.circuit.amplitude_pad = 0;
  builder.Rotate("XY", {0, 13}, builder.NewWeight());
  ExpectOracle(BatchFor(builder.circuit, {.rows = 2, .input = ScalarType::kComplex64}, random()));
}

TEST_P(CircuitTest, AnglesOfAnySizeAreExact) {
  CircuitBuilder builder(2);
  builder.Rotate("Y", {0}, builder.Input(0));
  builder.Rotate("X", {1}, builder.Constant(1e22));
  builder.Rotate("Z", {1}, builder.Input(0)).controls = {0};
  const Request request = BatchFor(builder.circuit, {}, random()).request;
  ExpectOracle(BatchOf(request, {{1e9}, {-3e17}, {1e300}, {5e-324}}));
}

// A layer divides by its matrices' diagonals.
TEST_P(CircuitTest, GatesWithLittleOrNothingOnTheirDiagonals) {
  for (const char* axis : {"X", "Y"}) {
    CircuitBuilder builder(4);
    builder.circuit = LayersCircuit(4, 1);
    for (uint32_t q = 0; q < 4; ++q) {
      builder.Rotate(axis, {q}, builder.Input(q));
      builder.Rotate("Z", {q}, builder.NewWeight());
    }
    for (const ScalarType output : kOutputs) {
      std::vector<std::vector<Value>> rows;
      for (const double offset : {0.0, 1e-15, 1e-9, 2e-9, 1e-5})
        rows.emplace_back(4, std::numbers::pi + offset);
      ExpectOracle(BatchOf(BatchFor(builder.circuit, {.output = output}, random()).request, rows));
    }
  }
}

TEST_P(CircuitTest, RowBitsDependOnNeitherCallNorBatch) {
  for (const int qubits : {2, 5, 10, 13, 14}) {
    for (const ScalarType output : kOutputs) {
      const uint64_t rows = qubits > 5 ? 11 : 700;
      const Batch batch =
          BatchFor(RandomCircuit(qubits, 60, random()), {.rows = rows, .output = output}, random());
      ASSERT_EQ(backend().Encode(batch, 2), absl::OkStatus());
      const std::vector<Value> first = backend().State(rows - 2);
      EXPECT_EQ(backend().State(2 * rows - 2), first);
      const std::span row = batch.row(rows - 2);
      ASSERT_EQ(backend().Encode(BatchOf(batch.request, {{row.begin(), row.end()}})),
                absl::OkStatus());
      EXPECT_EQ(backend().State(0), first) << qubits;
    }
  }
}

TEST_P(CircuitTest, ValueOutsideADomainNamesItsRowAndGate) {
  CircuitBuilder builder(3, 3);
  builder.Add(Gate::Kind::kH, {0});
  builder.Rotate("Y", {1}, builder.Of(Function::kArccos, {builder.Input(1)})).label = "ry";
  const uint32_t sum = builder.Of(Function::kAdd, {builder.Input(0), builder.NewWeight()});
  builder.Rotate("X", {2}, builder.Of(Function::kDivide, {builder.Constant(1), sum}));
  Request request = BatchFor(builder.circuit, {}, random()).request;
  request.weights = {2};
  const auto error_with = [&](size_t column, double value) {
    std::vector<std::vector<Value>> rows(5000, {0.5, 0.5, 0.5});
    rows[4321][column] = rows[4999][column] = value;
    const absl::Status status = backend().Encode(BatchOf(request, rows));
    EXPECT_EQ(DetailsOf(status).row, 4321);
    return std::string(NameOf(DetailsOf(status).cause)) + ": " + std::string(status.message());
  };
  EXPECT_EQ(error_with(1, 1.2),
            R"(out_of_domain: row 4321: arccos(1.2) is not a finite number, in gate 1 ("ry"))");
  EXPECT_EQ(error_with(0, -2), "out_of_domain: row 4321: 1 / 0 is not a finite number, in gate 2");
  EXPECT_THAT(error_with(1, NAN), HasSubstr("not_finite: row 4321, column 1: nan"));
  // No gate reads this one.
  EXPECT_THAT(error_with(2, INFINITY), HasSubstr("not_finite: row 4321, column 2: inf"));
}

// Too wide for the oracle, so the circuit is undone again on all but two distant qubits.
void ExpectUndone(Backend& backend, int qubits, ScalarType output, Random& random) {
  if (backend.FreeBytes() < (SizeOf(output) + 1) << qubits) GTEST_SKIP() << "too little memory";
  CircuitBuilder builder(qubits);
  kernels::circuit::Circuit& circuit = builder.circuit = LayersCircuit(qubits, 2, "ring");
  for (size_t i = circuit.gates.size(); i-- > 0;) {
    Gate inverse = circuit.gates[i];
    if (inverse.angle) inverse.angle = builder.Of(Function::kNegate, {*inverse.angle});
    // Or the two halves would cancel in the compiler.
    if (i == circuit.gates.size() - 1)
      builder.Rotate("XX", {0, static_cast<uint32_t>(qubits - 1)},
                     builder.Of(Function::kMultiply, {builder.Constant(0), builder.Input(0)}));
    circuit.gates.push_back(inverse);
  }
  builder.Rotate("XY", {1, static_cast<uint32_t>(qubits - 1)}, builder.Constant(1));
  ASSERT_EQ(backend.Encode(BatchFor(circuit, {.rows = 1, .output = output}, random)),
            absl::OkStatus());
  EXPECT_LE(std::abs(backend.Read(0, 1)[0] - std::cos(0.5)), Tolerance(output));
  EXPECT_LE(std::abs(backend.Read(2 + (uint64_t{1} << (qubits - 1)), 1)[0] - std::sin(0.5)),
            Tolerance(output));
  EXPECT_NEAR(backend.SquaredNorm(0), 1, 2 * Tolerance(output));
}

TEST_P(CircuitTest, WideCircuitsAreUndoneByTheirInverses) {
  ExpectUndone(backend(), 21, ScalarType::kComplex64, random());
  ExpectUndone(backend(), 22, ScalarType::kComplex128, random());
}

using HugeCircuitTest = KernelTest;
KETSTREAM_ON_BACKENDS(HugeCircuitTest, "cpu", "cuda");

TEST_P(HugeCircuitTest, ThirtyQubits) {
  for (const ScalarType output : {ScalarType::kComplex64, ScalarType::kComplex128}) {
    ExpectUndone(backend(), 30, output, random());
  }
}

}  // namespace
}  // namespace ketstream::testing
