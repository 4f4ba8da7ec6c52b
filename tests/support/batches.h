// Batches for tests and benchmarks.
#pragma once

#include <complex>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "kernels/encodings/compile.h"

namespace ketstream::testing {

using Value = std::complex<double>;
using Random = std::mt19937_64;

struct Batch {
  kernels::Request request;
  std::vector<Value> values;  // Row-major, and exact in the request's input type.

  std::span<const Value> row(uint64_t index) const {
    return std::span(values).subspan(index * request.columns, request.columns);
  }
  // The values in the request's input type.
  std::vector<std::byte> Bytes() const;
};

// Takes the request's rows and columns from `rows`.
Batch BatchOf(kernels::Request request, const std::vector<std::vector<Value>>& rows);

// Valid rows with values up to `magnitude`. A request with no columns gets the longest rows.
Batch RandomBatch(kernels::Request request, Random& random, double magnitude);

// A random value for each option that the request's encoding has.
kernels::Options RandomOptions(const kernels::Request& request, Random& random);

// From `low` to `high` inclusive.
int64_t Between(Random& random, int64_t low, int64_t high);

}  // namespace ketstream::testing
