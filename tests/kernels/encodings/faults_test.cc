// Inputs that other encoders have got wrong, and bad values.
#include <gmock/gmock.h>

#include <limits>

#include "common/error.h"
#include "tests/kernels/kernel_test.h"

namespace ketstream::testing {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Request Amplitude(int qubits, ScalarType input = ScalarType::kFloat64) {
  return {.encoding = "amplitude", .qubits = qubits, .input = input};
}

class FaultsTest : public KernelTest {
 protected:
  void ExpectError(const Batch& batch, Cause cause, const std::string& text) {
    SCOPED_TRACE(Summary(batch.request));
    const absl::Status status = backend().Encode(batch);
    EXPECT_EQ(DetailsOf(status).cause, cause);
    EXPECT_THAT(status.message(), ::testing::HasSubstr(text));
  }
};
KETSTREAM_ON_BACKENDS(FaultsTest, "cpu", "cuda", "cuda_48k");

TEST_P(FaultsTest, RowsOfOddLength) {
  ExpectStates(BatchOf(Amplitude(2), {{3, 4, 12}, {1, 2, 2}}),
               {{3. / 13, 4. / 13, 12. / 13, 0}, {1. / 3, 2. / 3, 2. / 3, 0}}, 0);
}

TEST_P(FaultsTest, BatchIsNotFlattened) {
  ExpectStates(BatchOf(Amplitude(2), {{3, 4}, {4, 3}}), {{.6, .8, 0, 0}, {.8, .6, 0, 0}}, 0);
}

TEST_P(FaultsTest, MoreRowsThanOneGridDimension) {
  constexpr uint64_t kRows = 65537;
  ASSERT_EQ(backend().Encode(BatchOf(Amplitude(1), {{3, 4}}), kRows), absl::OkStatus());
  const std::vector<Value> all = backend().Read(0, 2 * kRows);
  for (size_t i = 0; i < all.size(); ++i) ASSERT_EQ(all[i], Value(i % 2 == 0 ? .6 : .8)) << i;
}

TEST_P(FaultsTest, NormNeitherOverflowsNorUnderflows) {
  constexpr double kTiny = std::numeric_limits<double>::denorm_min();
  for (const int qubits : {1, 7, 12, 16}) {
    std::vector<Value> state(size_t{1} << qubits);
    state[0] = .6;
    state[1] = .8;
    // The ordinary row shares a warp with those that must be summed again.
    ExpectStates(BatchOf(Amplitude(qubits), {{3e200, 4e200},
                                             {3, 4},
                                             {3e-200, 4e-200},
                                             {1.2e308, 1.6e308},
                                             {3 * kTiny, 4 * kTiny},
                                             {3e-160, 4e-160}}),
                 std::vector(6, state), 1e-15);
    ExpectStates(BatchOf(Amplitude(qubits, ScalarType::kFloat32), {{3e19, 4e19}}), {state}, 1e-7);
    ExpectStates(BatchOf(Amplitude(qubits, ScalarType::kInt64), {{3e18, 4e18}}), {state}, 1e-15);
  }
}

TEST_P(FaultsTest, RowThatOneBlockCannotSumIsSummedAgainToo) {
  constexpr size_t kColumns = (1 << 20) + 9;
  const auto row_with = [&](Value first, Value last) {
    std::vector<Value> row(kColumns);
    row[5] = first;
    row.back() = last;
    return row;
  };
  std::vector<Value> state = row_with(.6, .8);
  state.resize(1 << 21);
  ExpectStates(
      BatchOf(Amplitude(21), {row_with(3e200, 4e200), row_with(3, 4), row_with(3e-200, 4e-200)}),
      std::vector(3, state), 1e-15);
  ExpectError(BatchOf(Amplitude(21), {row_with(3, 4), row_with(0, 0)}), Cause::kZeroNorm, "row 1");
  ExpectError(BatchOf(Amplitude(21), {row_with(3, kNan), row_with(kNan, 4)}), Cause::kNotFinite,
              "row 0, column 1048584");
}

TEST_P(FaultsTest, PaddingCountsTowardsTheNorm) {
  for (const double pad : {1.0, 1e300, 1e-300}) {
    Request request = Amplitude(2);
    request.options.pad_with = pad;
    const double third = std::numbers::inv_sqrt3;
    ExpectStates(BatchOf(request, {{0}}), {{0, third, third, third}}, 1e-15);
    ExpectStates(BatchOf(request, {{3, 0, 4, 0}}), {{.6, 0, .8, 0}}, 0);
  }
}

TEST_P(FaultsTest, NearlyNormalRowsAreNormalised) {
  ExpectStates(BatchOf(Amplitude(1), {{1.000009, 0}}), {{1, 0}}, 0);
  ExpectStates(BatchOf(Amplitude(1), {{3, 4}, {1.000009, 0}}), {{.6, .8}, {1, 0}}, 0);
}

TEST_P(FaultsTest, RowOfZeros) {
  for (const int qubits : {1, 10, 16}) {
    ExpectError(BatchOf(Amplitude(qubits), {{3, 4}, {0, -0.0}, {0, 0}}), Cause::kZeroNorm,
                "row 1: every value is zero");
  }
}

TEST_P(FaultsTest, FirstValueThatIsNotFiniteIsNamed) {
  for (const kernels::Encoding& encoding : kernels::Encodings()) {
    for (const int qubits : {3, 10, 15}) {
      Batch batch = RandomBatch(
          {.encoding = std::string(encoding.name), .qubits = qubits, .rows = 5}, random(), 1);
      const auto columns = static_cast<int64_t>(batch.request.columns);
      const int64_t column = Between(random(), 0, columns - 1);
      batch.values[2 * columns + column] = qubits == 10 ? -kInfinity : kNan;
      batch.values.back() = kNan;
      ExpectError(batch, Cause::kNotFinite,
                  "row 2, column " + std::to_string(column) + (qubits == 10 ? ": -inf" : ": nan"));
    }
  }
  ExpectError(BatchOf(Amplitude(1, ScalarType::kComplex128), {{1, {2, kInfinity}}}),
              Cause::kNotFinite, "row 0, column 1: (2+infj)");
}

TEST_P(FaultsTest, BasisValuesNeitherWrapNorRound) {
  const Request index = {.encoding = "basis", .qubits = 2};
  ExpectError(BatchOf(index, {{3}, {-1}}), Cause::kBadBasisValue, "row 1, column 0: -1 is not");
  ExpectError(BatchOf(index, {{4}}), Cause::kBadBasisValue,
              "4 is not a basis index, an integer from 0 to 3");
  ExpectError(BatchOf(index, {{1.5}}), Cause::kBadBasisValue, "1.5 is not");
  ExpectError(BatchOf({.encoding = "basis", .qubits = 2, .input = ScalarType::kInt64}, {{0x1p32}}),
              Cause::kBadBasisValue, "4294967296 is not");
  ExpectError(BatchOf({.encoding = "pennylane-basis", .qubits = 2}, {{1, 2}}),
              Cause::kBadBasisValue, "row 0, column 1: 2 is not a bit");
}

TEST_P(FaultsTest, PhaseThatOverflows) {
  for (const char* name : {"qiskit-zz", "pennylane-iqp"}) {
    ExpectError(BatchOf({.encoding = name, .qubits = 2}, {{1, 2}, {1e160, 1e200}}),
                Cause::kPhaseOverflow, "row 1, column 1: 1e+200 makes a phase overflow");
  }
  ExpectError(BatchOf({.encoding = "iqp", .qubits = 2}, {{1e308, 1e308, 1e308}}),
              Cause::kPhaseOverflow, "row 0, column 0");
  ExpectError(BatchOf({.encoding = "qiskit-z", .qubits = 1}, {{1e308}}), Cause::kPhaseOverflow,
              "row 0, column 0");
}

TEST_P(FaultsTest, ProductAnglesOfAnySizeAreExact) {
  ExpectOracle(BatchOf({.encoding = "angle", .qubits = 2}, {{1e22, -1e300}}));
}

}  // namespace
}  // namespace ketstream::testing
