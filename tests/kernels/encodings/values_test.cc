// Both engines' states against the reference rows and the oracle.
#include "tests/kernels/kernel_test.h"

namespace ketstream::testing {
namespace {

using ValuesTest = KernelTest;
KETSTREAM_ON_BACKENDS(ValuesTest, "cpu", "cuda");

// From QDP's kernels (commit 678d22d12), PennyLane 0.45.1 and Qiskit 2.5.2, for x = [0.1, 0.2].
TEST_P(ValuesTest, ReferenceRows) {
  const std::vector<std::pair<std::string, std::vector<Value>>> references = {
      {"angle", {.97517033, .0978434, .19767681, .01983384}},
      {"phase", {.5, {.49750208, .04991671}, {.49003329, .09933467}, {.47766824, .1477601}}},
      {"iqp-z",
       {{.98260181, .14850574},
        {.00743148, -.04917107},
        {.01490027, -.09858903},
        {-.00493356, -.00074564}}},
      {"iqp",
       {{.95010159, .21578631},
        {.0399317, -.11645164},
        {.04740049, -.1658696},
        {-.03743378, .06653493}}},
      {"pennylane-angle", {.99376067, {0, -.09970865}, {0, -.04972948}, -.00498959}},
      {"pennylane-iqp",
       {{.49361364, -.0796591},
        {.49910027, .029982},
        {.49960005, -.01999467},
        {.495108, .06977156}}},
      {"qiskit-z",
       {{.9316158, .28818254},
        {.04690862, -.08586566},
        {.1273469, -.15119157},
        {-.01232891, -.01553638}}},
      {"qiskit-zz",
       {{.85078514, -.16201679},
        {-.01569755, -.12474543},
        {-.08402862, -.16056403},
        {-.19981816, .40166958}}},
  };
  for (const auto& [name, state] : references) {
    std::vector<Value> row = {0.1, 0.2};
    if (name == "iqp") row.emplace_back(0.3);
    const Batch batch = BatchOf({.encoding = name, .qubits = 2}, {row});
    ExpectStates(batch, {state}, 2e-8);
    EXPECT_LE(Distance(state, OracleState(batch.request, row)), 2e-8) << name;
  }
}

// Up to 15 qubits, every kernel has taken each of its routes.
TEST_P(ValuesTest, EveryEncodingAtEverySize) {
  for (const kernels::Encoding& encoding : kernels::Encodings()) {
    for (int qubits = encoding.min_qubits; qubits <= 15; ++qubits) {
      for (const ScalarType output : kOutputs) {
        // Enough rows to fill several tiles, and to leave the last one part full.
        const uint64_t rows = qubits > 12 ? 2 : (8192 >> std::max(qubits, 4)) + 1;
        const Request request = {.encoding = std::string(encoding.name),
                                 .qubits = qubits,
                                 .rows = rows,
                                 .output = output};
        ExpectOracle(RandomBatch(request, random(), Magnitude(output)));
      }
    }
  }
}

TEST_P(ValuesTest, RandomOptionsTypesAndShapes) {
  for (int trial = 0; trial < 400; ++trial) {
    const kernels::Encoding& encoding = kernels::Encodings()[trial % kernels::Encodings().size()];
    Request request = {.encoding = std::string(encoding.name),
                       .qubits = Between(random(), encoding.min_qubits, 14),
                       .output = kOutputs[Between(random(), 0, 1)]};
    request.rows = Between(random(), 1, std::max(1, 512 >> request.qubits));
    const auto [fewest, most] = kernels::ColumnRange(encoding.row_length, request.qubits);
    request.columns = std::uniform_int_distribution(fewest, most)(random());
    request.input =
        static_cast<ScalarType>(Between(random(), 0, encoding.name == "amplitude" ? 4 : 2));
    request.options = RandomOptions(request, random());
    ExpectOracle(RandomBatch(request, random(), Magnitude(request.output)));
  }
}

TEST_P(ValuesTest, LongRowsOfEveryInputType) {
  for (int input = 0; input < 5; ++input) {
    for (const uint64_t columns : {784, 100001, 1 << 18}) {
      const Request request = {.encoding = "amplitude",
                               .qubits = 18,
                               .rows = 2,
                               .columns = columns,
                               .input = static_cast<ScalarType>(input),
                               .output = kOutputs[input % 2],
                               .options = {.pad_with = Value(0.25, -0.5)}};
      ExpectOracle(RandomBatch(request, random(), 255));
    }
  }
}

TEST_P(ValuesTest, RowBitsDependOnNeitherCallNorBatch) {
  for (const kernels::Encoding& encoding : kernels::Encodings()) {
    for (const int qubits : {2, 5, 9, 12, 15, 18}) {
      Request request = {.encoding = std::string(encoding.name),
                         .qubits = qubits,
                         .rows = qubits < 12 ? 67U : 3U,
                         .output = kOutputs[Between(random(), 0, 1)]};
      request.options = RandomOptions(request, random());
      SCOPED_TRACE(Summary(request));
      const Batch batch = RandomBatch(request, random(), 6);
      const uint64_t row = Between(random(), 1, static_cast<int64_t>(request.rows) - 1);
      ASSERT_EQ(backend().Encode(batch), absl::OkStatus());
      const std::vector<Value> in_batch = backend().State(row);

      const Batch alone = BatchOf(request, {{batch.row(row).begin(), batch.row(row).end()}});
      ASSERT_EQ(backend().Encode(alone), absl::OkStatus());
      EXPECT_TRUE(backend().State(0) == in_batch);
      ASSERT_EQ(backend().Encode(batch, 2), absl::OkStatus());
      EXPECT_TRUE(backend().State(request.rows + row) == in_batch);
    }
  }
}

// Less shared memory means smaller tiles, and so other kernels and more passes.
using LayeredTest = KernelTest;
KETSTREAM_ON_BACKENDS(LayeredTest, "cpu", "cuda", "cuda_48k");

TEST_P(LayeredTest, EveryPassStructure) {
  for (const int qubits : {3, 5, 8, 9, 11, 12, 13, 15, 18}) {
    for (const int reps : {0, 1, 2, 3, 4}) {
      Request request = {.qubits = qubits, .rows = 1, .output = kOutputs[(qubits + reps) % 2]};
      request.encoding = "iqp";
      if (reps > 0) {
        request.encoding = qubits % 2 == 0 ? "qiskit-zz" : "pennylane-iqp";
        // Few pairs keep the oracle quick. The ring couples the lowest bit to the highest.
        request.options = {.reps = reps, .entanglement = qubits > 13 ? "circular" : "full"};
      }
      ExpectOracle(RandomBatch(request, random(), Magnitude(request.output)));
    }
  }
}

TEST_P(LayeredTest, ManyRepetitionsStayAccurate) {
  for (const ScalarType output : kOutputs) {
    for (const auto& [qubits, reps] : {std::pair{13, 10}, std::pair{6, 100}}) {
      const Request request = {.encoding = "qiskit-zz",
                               .qubits = qubits,
                               .rows = 2,
                               .output = output,
                               .options = {.reps = reps}};
      ExpectOracle(RandomBatch(request, random(), Magnitude(output)));
    }
  }
}

}  // namespace
}  // namespace ketstream::testing
