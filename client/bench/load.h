// Runs the clients against the server.
#pragma once

#include <string>
#include <vector>

#include "client/bench/settings.h"

namespace ketstream::bench {

struct LoadResult {
  std::string device;
  bool shared_host_memory = false;
  double seconds = 0;
  uint64_t checked_rows = 0;
  // For each batch, the seconds from its Send to its Receive. Sorted.
  std::vector<double> latencies;
};

// Prints progress to stderr each second. Fails if a batch does, or if a sampled row is wrong.
absl::StatusOr<LoadResult> RunLoad(const Settings& settings);

}  // namespace ketstream::bench
