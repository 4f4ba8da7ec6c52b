#include <numeric>

#include "tests/client/client_test.h"

namespace ketstream::testing {
namespace {

using ::testing::HasSubstr;

class GramTest : public ClientTest {};
KETSTREAM_ON_ROUTES(GramTest, kCpuInline, kCudaInline);

double Entry(const Array& matrix, size_t row, size_t column) {
  const size_t index = row * matrix.columns() + column;
  return matrix.type() == DataType::kFloat32 ? matrix.values<float>()[index]
                                             : matrix.values<double>()[index];
}

void ExpectOracle(const absl::StatusOr<Array>& matrix, const Batch& x, const Batch& y) {
  ASSERT_EQ(matrix.status(), absl::OkStatus());
  ASSERT_EQ(std::pair(matrix->rows(), matrix->columns()),
            std::pair(x.request.rows, y.request.rows));
  for (size_t i = 0; i < matrix->rows(); ++i) {
    const std::vector<Exact> left = OracleState(x.request, x.row(i));
    for (size_t j = 0; j < matrix->columns(); ++j) {
      const std::vector<Exact> right = OracleState(y.request, y.row(j));
      Exact overlap = 0;
      for (size_t k = 0; k < left.size(); ++k) overlap += std::conj(left[k]) * right[k];
      EXPECT_NEAR(Entry(*matrix, i, j), std::norm(overlap), Tolerance(x.request.output));
    }
  }
}

TEST_P(GramTest, EveryEncodingWithRandomOptionsMatchesTheOracle) {
  const Client client = Connect();
  Random random(5);
  for (int trial = 0; trial < 110; ++trial) {
    Request request = {.encoding = client.description().encodings[trial % 11],
                       .qubits = Between(random, 2, 7),
                       .rows = 5,
                       .output = kOutputs[trial % 2]};
    request.input =
        static_cast<ScalarType>(Between(random, 0, request.encoding == "amplitude" ? 4 : 2));
    request.options = RandomOptions(request, random);
    if (request.options.pad_with) request.columns = Between(random, 1, 4);
    if (request.options.rotation) request.columns = Between(random, 1, request.qubits);
    const Batch x = RandomBatch(request, random, 2);
    request.rows = 3;
    const Batch y = RandomBatch(request, random, 2);
    SCOPED_TRACE(Summary(x.request));

    const std::vector<std::byte> x_bytes = x.Bytes();
    const std::vector<std::byte> y_bytes = y.Bytes();
    const Rows rows = {x_bytes.data(), x.values.size(), x.request.columns, TypeOf(request.input)};
    GramOptions options = {.output_type = TypeOf(request.output)};
    ExpectOracle(client.Gram(rows, EncodingOf(request), options), x, x);
    options.against = {y_bytes.data(), y.values.size(), rows.columns, rows.type};
    ExpectOracle(client.Gram(rows, EncodingOf(request), options), x, y);
  }
}

std::vector<double> Angles(size_t count) {
  std::vector<double> angles(count);
  std::iota(angles.begin(), angles.end(), 0);
  return angles;
}

TEST_P(GramTest, TilesAreMirroredAndProgressReachesTheTotal) {
  std::vector<uint64_t> reported;
  const auto progress = [&](uint64_t done, uint64_t total) {
    EXPECT_EQ(total, 2100 * 2100);
    reported.push_back(done);
  };
  const Array matrix =
      *Connect().Gram(Rows::Of(Angles(2100), 1), {"angle", 1}, {.progress = progress});
  double worst = 0;
  for (int i = 0; i < 2100; ++i) {
    for (int j = 0; j < 2100; ++j) {
      worst = std::max(worst, std::abs(Entry(matrix, i, j) - std::pow(std::cos(i - j), 2)));
    }
  }
  EXPECT_LT(worst, 1e-14);
  ASSERT_EQ(reported.size(), 6);
  EXPECT_EQ(reported.back(), 2100 * 2100);
}

TEST_P(GramTest, StreamGoesOnAfterABadBatchAndAfterItsSinkHasCancelled) {
  const Client client = Connect();
  GramStream stream = *client.OpenGram({"angle", 1}, {.against = Rows::Of(Angles(5000), 1)});
  const absl::Status bad = stream.Matrix(Rows::Of(std::array<double, 2>{0, NAN}, 1)).status();
  EXPECT_EQ(ErrorInfoOf(bad).row, 1);
  const auto refuse = [](const GramTile& /*tile*/) { return absl::AbortedError("enough"); };
  EXPECT_EQ(stream.Tiles(Rows::Of(Angles(5000), 1), refuse), absl::AbortedError("enough"));
  EXPECT_NEAR(Entry(*stream.Matrix(Rows::Of(std::array{4999.0}, 1)), 0, 4999), 1, 1e-15);

  const std::array<double, 1> infinite = {INFINITY};
  const auto failed =
      client.Gram(Rows::Of(Angles(1), 1), {"angle", 1}, {.against = Rows::Of(infinite, 1)});
  EXPECT_THAT(failed.status().message(), HasSubstr("against: "));
  EXPECT_EQ(ErrorInfoOf(failed.status()).cause, "not_finite");
}

}  // namespace
}  // namespace ketstream::testing
