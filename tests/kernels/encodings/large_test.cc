// States too large for the oracle. They are checked by their norms, and by sampled amplitudes of
// circuits that fall into clusters of qubits, each of which the oracle can simulate.
#include "tests/kernels/kernel_test.h"

namespace ketstream::testing {
namespace {

constexpr int kClusters = 3;

// Cluster c has the qubits c, c + 3, c + 6 and so on, so it spans every pass's bits.
class ClusteredRow {
 public:
  ClusteredRow(Request request, Random& random) : qubits_(static_cast<int>(request.qubits)) {
    request.rows = 1;
    kernels::Pairs pairs;
    for (int j = 0; j < qubits_; ++j) {
      for (int k = j + kClusters; k < qubits_; k += kClusters) pairs.emplace_back(j, k);
    }
    batch_ = RandomBatch(request, random, Magnitude(request.output));
    if (request.encoding == "qiskit-zz" || request.encoding == "pennylane-iqp") {
      batch_.request.options.entanglement = pairs;
    }
    for (int j = 0; j < qubits_ && request.encoding == "iqp"; ++j) {
      for (int k = j + 1; k < qubits_; ++k) {
        if ((k - j) % kClusters != 0) PairValue(j, k) = 0;
      }
    }
    for (int cluster = 0; cluster < kClusters; ++cluster) Simulate(request, cluster);
  }

  const Batch& batch() const { return batch_; }

  Exact Amplitude(uint64_t index) const {
    const bool reversed = batch_.request.encoding.starts_with("pennylane-");
    std::array<uint64_t, kClusters> indices = {};
    for (int bit = qubits_ - 1; bit >= 0; --bit) {
      uint64_t& own = indices[(reversed ? qubits_ - 1 - bit : bit) % kClusters];
      own = 2 * own + (index >> bit & 1U);
    }
    return states_[0][indices[0]] * states_[1][indices[1]] * states_[2][indices[2]];
  }

 private:
  Value& PairValue(int j, int k) {
    return batch_.values[qubits_ + kernels::PairIndex(j, k, qubits_)];
  }

  void Simulate(Request request, int cluster) {
    std::vector<Value> row;
    for (int q = cluster; q < qubits_; q += kClusters) row.push_back(batch_.values[q]);
    request.qubits = std::ssize(row);
    for (int j = cluster; j < qubits_ && request.encoding == "iqp"; j += kClusters) {
      for (int k = j + kClusters; k < qubits_; k += kClusters) row.push_back(PairValue(j, k));
    }
    states_[cluster] = OracleState(request, row);
  }

  int qubits_;
  Batch batch_;
  std::array<std::vector<Exact>, kClusters> states_;
};

class LargeTest : public KernelTest {
 protected:
  template <typename Expected>
  void ExpectRow(const Request& request, uint64_t row, Expected expected) {
    SCOPED_TRACE(Summary(request));
    constexpr uint64_t kRun = 256;
    constexpr int kRuns = 64;
    const int64_t size = int64_t{1} << request.qubits;
    long double error = 0;
    for (int i = 0; i < kRuns; ++i) {
      const int64_t last = size - static_cast<int64_t>(kRun);
      const uint64_t start = i < 2 ? i * last : Between(random(), 0, last);
      const std::vector<Value> run = backend().Read(row * size + start, kRun);
      for (uint64_t j = 0; j < kRun; ++j) error += std::norm(Exact(run[j]) - expected(start + j));
    }
    // The samples' error, scaled up to the whole state.
    EXPECT_LE(std::sqrt(error * size / (kRun * kRuns)), Tolerance(request.output));
    EXPECT_NEAR(std::sqrt(backend().SquaredNorm(row)), 1, Tolerance(request.output));
  }

  // Encodes `rows` copies of a row, and checks the last.
  void ExpectCopies(const Request& request, uint64_t rows) {
    if (request.encoding == "amplitude" || request.encoding == "basis") {
      Request one = request;
      one.rows = 1;
      one.columns = request.encoding == "basis" ? 1 : 100003;
      if (one.columns > 1) one.options.pad_with = 0.01;
      const Batch batch = RandomBatch(one, random(), 1);
      ASSERT_EQ(backend().Encode(batch, rows), absl::OkStatus());
      long double squares = 0.01L * 0.01L * ((uint64_t{1} << one.qubits) - one.columns);
      for (const Value& value : batch.values) squares += std::norm(value);
      const auto index = static_cast<uint64_t>(batch.values[0].real());
      if (one.columns == 1) {
        EXPECT_EQ(backend().Read(((rows - 1) << one.qubits) + index, 1)[0], Value(1));
      }
      ExpectRow(one, rows - 1, [&](uint64_t i) {
        if (one.columns == 1) return Exact(i == index ? 1 : 0);
        return Exact(i < one.columns ? batch.values[i] : 0.01) / std::sqrt(squares);
      });
      return;
    }
    const ClusteredRow row(request, random());
    ASSERT_EQ(backend().Encode(row.batch(), rows), absl::OkStatus());
    ExpectRow(request, rows - 1, [&](uint64_t index) { return row.Amplitude(index); });
  }
};
KETSTREAM_ON_BACKENDS(LargeTest, "cpu", "cuda", "cuda_48k");

TEST_P(LargeTest, UpTo24Qubits) {
  for (const int qubits : {20, 21, 24}) {
    for (const char* name : {"amplitude", "basis", "iqp-z", "iqp", "pennylane-iqp", "qiskit-zz"}) {
      ExpectCopies({.encoding = name, .qubits = qubits, .output = kOutputs[qubits % 2]}, 2);
    }
  }
  // More tiles than a GPU holds at once, so that a relay's blocks wait for each other.
  for (const char* name : {"amplitude", "qiskit-zz"})
    ExpectCopies({.encoding = name, .qubits = 17}, 50);
  ExpectCopies({.encoding = "qiskit-zz", .qubits = 22, .options = {.reps = 4}}, 1);
  ExpectCopies({.encoding = "qiskit-zz", .qubits = 20, .options = {.reps = 3}}, 1);
}

// Many GiB each, so these run in `./dev test-long`.
using HugeTest = LargeTest;
KETSTREAM_ON_BACKENDS(HugeTest, "cpu", "cuda");

TEST_P(HugeTest, ThirtyQubits) {
  const ScalarType output = kOutputs[backend().FreeBytes() > uint64_t{17} << 30U ? 0 : 1];
  if (backend().FreeBytes() < uint64_t{9} << 30U) GTEST_SKIP() << "needs 9 GiB";
  for (const char* name : {"amplitude", "basis", "pennylane-angle", "iqp", "qiskit-zz"}) {
    ExpectCopies({.encoding = name, .qubits = 30, .output = output}, 1);
  }
}

TEST_P(HugeTest, BatchOfOver2To32Amplitudes) {
  if (backend().FreeBytes() < uint64_t{36} << 30U) GTEST_SKIP() << "needs 36 GiB";
  const auto single = ScalarType::kComplex64;
  for (const char* name : {"amplitude", "basis", "phase", "iqp"}) {
    ExpectCopies({.encoding = name, .qubits = 22, .output = single}, 1025);
  }
  // The routes that put several rows in a block.
  for (const char* name : {"amplitude", "angle", "qiskit-zz"}) {
    const Batch batch = RandomBatch(
        {.encoding = name, .qubits = 9, .rows = 3, .columns = 9, .output = single}, random(), 255);
    const uint64_t repeats = (uint64_t{1} << 23U) / 3 + 2;
    ASSERT_EQ(backend().Encode(batch, repeats), absl::OkStatus());
    for (const uint64_t row : {uint64_t{0}, (uint64_t{1} << 22U) + 1, 3 * repeats - 1}) {
      EXPECT_LE(Distance(backend().State(row), OracleState(batch.request, batch.row(row % 3))),
                Tolerance(single))
          << name << ", row " << row;
    }
  }
}

}  // namespace
}  // namespace ketstream::testing
