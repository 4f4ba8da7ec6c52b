// The fixture of the suites that run on every backend.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/support/accuracy.h"
#include "tests/support/backend.h"

namespace ketstream::testing {

class KernelTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!backend_) GTEST_SKIP() << "no GPU";
  }

  Backend& backend() { return *backend_; }
  Random& random() { return random_; }

  void ExpectOracle(const Batch& batch) {
    SCOPED_TRACE(Summary(batch.request));
    ASSERT_EQ(backend_->Encode(batch), absl::OkStatus());
    for (uint64_t row = 0; row < batch.request.rows; ++row) {
      ASSERT_LE(Distance(backend_->State(row), OracleState(batch.request, batch.row(row))),
                Tolerance(batch.request.output))
          << "row " << row;
    }
  }

  void ExpectStates(const Batch& batch, const std::vector<std::vector<Value>>& states,
                    double tolerance) {
    SCOPED_TRACE(Summary(batch.request));
    ASSERT_EQ(backend_->Encode(batch), absl::OkStatus());
    for (uint64_t row = 0; row < states.size(); ++row) {
      EXPECT_LE(Distance(backend_->State(row), states[row]), tolerance) << "row " << row;
    }
  }

 private:
  std::unique_ptr<Backend> backend_ = MakeBackend(GetParam());
  Random random_{20261225};
};

#define KETSTREAM_ON_BACKENDS(suite, ...)                           \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                           [](const auto& each) { return each.param; })

}  // namespace ketstream::testing
