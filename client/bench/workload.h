// The batches that the benchmark sends in turn, and the check of their results.
#pragma once

#include <complex>
#include <vector>

#include "client/bench/settings.h"

namespace ketstream::bench {

// Thread-safe.
class Workload {
 public:
  static absl::StatusOr<Workload> Create(const Settings& settings);

  // Odd, so that a stale result in a reused slot is most likely another batch's, and shows.
  size_t size() const { return batches_.size(); }
  const std::vector<double>& batch(uint64_t number) const {
    return batches_[number % size()].values;
  }

  // Compares one row of a batch's states with the CPU kernels'.
  absl::Status Check(uint64_t number, const Array& states) const;

 private:
  struct Batch {
    std::vector<double> values;
    size_t sampled_row = 0;
    std::vector<std::complex<double>> expected;
  };

  int gpu_ = 0;
  std::vector<Batch> batches_;
};

}  // namespace ketstream::bench
