// Comparing states.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>

#include "tests/reference/oracle.h"
#include "tests/support/batches.h"

namespace ketstream::testing {

using kernels::Request;
using kernels::ScalarType;

inline constexpr std::array kOutputs = {ScalarType::kComplex128, ScalarType::kComplex64};

// The documented accuracy, and the inputs for which it is promised.
inline double Tolerance(ScalarType output) {
  return output == ScalarType::kComplex128 ? 1e-10 : 5e-6;
}
inline double Magnitude(ScalarType output) {
  return output == ScalarType::kComplex128 ? 2 * std::numbers::pi : 255;
}

template <typename Expected>
double Distance(const std::vector<Value>& state, const std::vector<Expected>& expected) {
  EXPECT_EQ(state.size(), expected.size());
  long double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    squares += std::norm(Exact(state.at(i)) - Exact(expected[i]));
  }
  return static_cast<double>(std::sqrt(squares));
}

inline std::string Summary(const Request& request) {
  return (::testing::Message() << request.encoding << ", " << request.qubits << " qubits, "
                               << request.rows << " x " << request.columns << " "
                               << NameOf(request.input) << " to " << NameOf(request.output))
      .GetString();
}

}  // namespace ketstream::testing
