#include <fstream>

#include "tests/client/client_test.h"

namespace ketstream::testing {
namespace {

using ::testing::HasSubstr;

class CircuitClientTest : public ClientTest {};
KETSTREAM_ON_ROUTES(CircuitClientTest, kCpuRegions, kCpuInline, kCudaInline, kCudaDescriptor);

// cos(a) |00> + sin(a) |11>, where a is `steps` times w arccos(x) / 2.
Circuit Bell(int steps) {
  const Angle angle = Angle::Weight(0) * Angle::Of("arccos", {Angle::Input(0)});
  std::vector<Gate> gates(steps, Gate::Rotation("Y", {0}, angle));
  gates.push_back(Gate::X(1).Controlled(0));
  return {{.qubits = 2, .inputs = 1, .weights = 1}, gates};
}

TEST_P(CircuitClientTest, EachOfManyCircuitsKeepsItsOwnStates) {
  const Client client = Connect();
  // More than a call keeps, and the longest fills a socket several times over.
  std::vector<std::pair<int, Circuit>> circuits;
  for (int i = 1; i <= 20; ++i)
    circuits.emplace_back(i < 20 ? i : 50'000, Bell(i < 20 ? i : 50'000));
  for (const double weight : {0.5, 0.25}) {
    for (const auto& [steps, circuit] : circuits) {
      const auto states = client.Encode(Rows::Of(std::array{0.3}, 1),
                                        {.circuit = circuit, .weights = {weight}}, Options());
      ASSERT_EQ(states.status(), absl::OkStatus());
      const double a = steps * weight * std::acos(0.3) / 2;
      EXPECT_LE(Distance(Read(*states), std::vector{std::cos(a), 0.0, 0.0, std::sin(a)}), 1e-10)
          << steps;
    }
  }
}

TEST_P(CircuitClientTest, SavedCircuitGivesAMatrixAndNamesABadRow) {
  const Client client = Connect();
  const std::string path = ::testing::TempDir() + GetParam().name + "-circuit.json";
  std::ofstream(path) << "\xEF\xBB\xBF" << *Bell(9000).ToJson();
  const Encoding encoding = {.circuit = *Circuit::Load(path), .weights = {2.0 / 9000}};
  ASSERT_EQ(std::remove(path.c_str()), 0);
  const std::array against = {1.0};
  const auto matrix =
      client.Gram(Rows::Of(std::array{0.5, 0.1}, 1), encoding, {.against = Rows::Of(against, 1)});
  ASSERT_EQ(matrix.status(), absl::OkStatus());
  EXPECT_NEAR(matrix->values<double>()[0], 0.25, 1e-10);
  EXPECT_NEAR(matrix->values<double>()[1], 0.01, 1e-10);
  const absl::Status status = client.Gram(Rows::Of(std::array{0.5, 1.2}, 1), encoding).status();
  EXPECT_THAT(status.message(), HasSubstr("row 1: arccos(1.2)"));
  EXPECT_EQ(ErrorInfoOf(status).cause, "out_of_domain");
}

TEST_P(CircuitClientTest, CircuitThatTheServerHasDroppedIsSentAgain) {
  // It holds only two of them at a time.
  const Client client = Connect({"--circuit_memory=10KiB"});
  const std::array circuits = {Bell(1), Bell(2), Bell(3)};
  for (int i = 0; i < 9; ++i) {
    const Encoding encoding = {.circuit = circuits[i % 3], .weights = {1}};
    const auto states = client.Encode(Rows::Of(std::array{0.0}, 1), encoding, Options());
    ASSERT_EQ(states.status(), absl::OkStatus());
    EXPECT_NEAR(Read(*states)[0].real(), std::cos((i % 3 + 1) * std::numbers::pi / 4), 1e-10);
  }
}

TEST_P(CircuitClientTest, Expectations) {
  const Client client = Connect({"--max_rows=2"});
  const std::array rows = {0.1, 0.2, 0.3, 0.4, 0.5, 0.6};
  const std::vector<Observable> observables = {{{"Z", {1}}},
                                               {{"XZ", {0, 1}, 0.5}, {.coefficient = 2}}};
  const auto values = client.Expect(Rows::Of(rows, 2), {"angle", 2}, observables);
  ASSERT_EQ(values.status(), absl::OkStatus());
  ASSERT_EQ(values->values<double>().size(), 6);
  for (size_t i = 0; i < rows.size(); i += 2) {
    const double z = std::cos(2 * rows[i + 1]);
    EXPECT_NEAR(values->values<double>()[i], z, 1e-12);
    EXPECT_NEAR(values->values<double>()[i + 1], 2 + 0.5 * std::sin(2 * rows[i]) * z, 1e-12);
  }
  const auto single =
      client.Expect(Rows::Of(rows, 2), {"angle", 2}, observables, {DataType::kComplex64});
  EXPECT_NEAR(single->values<float>()[0], std::cos(0.4), 1e-6);
  const absl::Status status =
      client.Expect(Rows::Of(rows, 2), {"angle", 2}, {{{"Z", {2}}}}).status();
  EXPECT_EQ(ErrorInfoOf(status).cause, "bad_observable");
  EXPECT_THAT(client.Expect(Rows::Of(rows, 2), {"angle", 2}, {}).status().message(),
              HasSubstr("at least one"));
}

TEST_P(CircuitClientTest, Probabilities) {
  const Client client = Connect({"--max_rows=2"});
  const std::array values = {0.1, 0.2, 0.3, 0.4, 0.5, 0.6};
  const Rows rows = Rows::Of(values, 2);
  const auto swapped = client.Probabilities(rows, {"angle", 2}, {1, 0});
  const auto all = client.Probabilities(rows, {"angle", 2}, {}, {DataType::kComplex64});
  const auto second = client.Probabilities(rows, {"angle", 2}, {1});
  ASSERT_EQ(swapped.status(), absl::OkStatus());
  ASSERT_EQ(second->columns(), 2);
  for (size_t row = 0; row < 3; ++row) {
    const double only_first =
        std::pow(std::sin(values[2 * row]) * std::cos(values[2 * row + 1]), 2);
    EXPECT_NEAR(all->values<float>()[4 * row + 1], only_first, 1e-6);
    EXPECT_NEAR(swapped->values<double>()[4 * row + 2], only_first, 1e-12);
    EXPECT_NEAR(second->values<double>()[2 * row], std::pow(std::cos(values[2 * row + 1]), 2),
                1e-12);
  }
  EXPECT_THAT(client.Probabilities(rows, {"angle", 2}, {1, 1}).status().message(),
              HasSubstr("qubit 1 twice"));
  EXPECT_THAT(client.Probabilities(rows, {"angle", 2}, {0, 1, 2}).status().message(),
              HasSubstr("3 of only 2 qubits"));
  EXPECT_THAT(client.Expect(rows, {"angle", 2}, {{{"Z", {0}}}}, {.probabilities_of = {{0}}})
                  .status()
                  .message(),
              HasSubstr("not both"));
}

TEST_P(CircuitClientTest, VariancesAndShots) {
  const Client client = Connect({"--max_rows=2"});
  const std::array values = {0.3, 0.3, 0.3, 0.7, 1.1};
  const Rows rows = Rows::Of(values, 1);
  const Shots shots = {10'000, 5};
  const auto variances = client.Variance(rows, {"angle", 1}, {{{"Z", {0}}}, {{"1", {0}}}});
  const auto samples = client.Sample(rows, {"angle", 1}, shots);
  const auto estimates = client.Estimate(rows, {"angle", 1}, {{{"1", {0}}}}, shots);
  ASSERT_EQ(samples.status(), absl::OkStatus());
  const auto outcomes = [&](size_t row) {
    return samples->values<int64_t>().subspan(row * shots.count, shots.count);
  };
  for (size_t row = 0; row < values.size(); ++row) {
    const double one = std::pow(std::sin(values[row]), 2);
    EXPECT_NEAR(variances->values<double>()[2 * row], 4 * one * (1 - one), 1e-12);
    EXPECT_NEAR(variances->values<double>()[2 * row + 1], one * (1 - one), 1e-12);
    const double share = static_cast<double>(std::ranges::count(outcomes(row), 1)) / 10'000;
    EXPECT_NEAR(share, one, 0.025);
    EXPECT_EQ(estimates->values<double>()[row], share);
  }
  // These equal rows are each the first of a batch.
  EXPECT_FALSE(std::ranges::equal(outcomes(0), outcomes(2)));
  EXPECT_FALSE(std::ranges::equal(client.Sample(rows, {"angle", 1}, {99})->values<int64_t>(),
                                  client.Sample(rows, {"angle", 1}, {99})->values<int64_t>()));
  EXPECT_THAT(client.Sample(rows, {"angle", 1}, {0}).status().message(), HasSubstr("shots, not 0"));
}

TEST_P(CircuitClientTest, Derivatives) {
  const Client client = Connect({"--max_rows=3"});
  // <Z> is cos(w x), and the probability of 1 is (1 - <Z>) / 2.
  const Circuit circuit({.qubits = 1, .inputs = 1, .weights = 1},
                        {Gate::Rotation("Y", {0}, Angle::Weight(0) * Angle::Input(0))});
  const Encoding encoding = {.circuit = circuit, .weights = {0.7}};
  const std::array<float, 5> x = {0.25, 0.5, 1, 2, 3};
  const std::array<double, 5> cotangents = {1, -2, 3, 0.5, 4};
  const StreamOptions of_z = {.observables = {{{"Z", {0}}}}};
  const auto gradient = client.Gradient(Rows::Of(x, 1), encoding, Rows::Of(cotangents, 1), of_z);
  const auto jacobian = client.Jacobian(Rows::Of(x, 1), encoding, of_z);
  const auto of_outcomes = client.Jacobian(Rows::Of(x, 1), encoding, {.probabilities_of = {{0}}});
  ASSERT_EQ(gradient.status(), absl::OkStatus());
  double total = 0;
  for (size_t row = 0; row < x.size(); ++row) {
    const double slope = -std::sin(0.7 * x[row]);
    total += cotangents[row] * slope * x[row];
    EXPECT_NEAR(gradient->rows.values<float>()[row], cotangents[row] * slope * 0.7, 1e-6);
    EXPECT_NEAR(jacobian->rows.values<float>()[row], slope * 0.7, 1e-6);
    EXPECT_NEAR(jacobian->weights.values<double>()[row], slope * x[row], 1e-12);
    EXPECT_NEAR(of_outcomes->weights.values<double>()[2 * row + 1], -slope * x[row] / 2, 1e-12);
  }
  EXPECT_NEAR(gradient->weights.values<double>()[0], total, 1e-12);
  EXPECT_THAT(client.Gradient(Rows::Of(x, 1), encoding, Rows::Of(x, 1), of_z).status().message(),
              HasSubstr("the result's type, and 5 rows of 1"));

  const std::array with_weights = {0.7, 2.0, -0.1, 3.0};
  const auto each =
      client.Encode(Rows::Of(with_weights, 2), {.circuit = *circuit.WithWeightsInRows()}, of_z);
  EXPECT_NEAR(each->values<double>()[0], std::cos(1.4), 1e-12);
  EXPECT_NEAR(each->values<double>()[1], std::cos(0.3), 1e-12);
}

TEST(CircuitFileTest, BadFileNamesItsFault) {
  EXPECT_THAT(Circuit::Load("/absent.json").status().message(),
              HasSubstr("can't read /absent.json"));
  EXPECT_THAT(Circuit::FromJson("{\"version\": 3}").status().message(), HasSubstr("version 3"));
  EXPECT_TRUE(Circuit::FromJson(R"({"version": 2, "amplitude_start": {"unit_rows": true}})").ok());
  EXPECT_THAT(Circuit::FromJson(R"({"version": 1, "nodes": [{"value": null}]})").status().message(),
              HasSubstr("value can't be null"));
  EXPECT_FALSE(Circuit::FromJson(R"({"version": 1, "qubits": 2, "qubits": 3})").ok());
  EXPECT_THAT(Circuit::FromJson("{\"gatez\": []}").status().message(), HasSubstr("gatez"));
}

}  // namespace
}  // namespace ketstream::testing
