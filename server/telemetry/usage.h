// The metrics of who uses the engines, for what, and who waits for them.
#pragma once

#include <prometheus/registry.h>

#include <memory>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "server/runtime/engine.h"

namespace ketstream::server {

// The text, escaped unless it is UTF-8 without control characters. Prometheus drops a whole scrape,
// and a collector a whole export, that has anything else.
std::string LabelOf(const std::string& text);

// A series exists from its first batch on. Thread-safe.
class Usage {
 public:
  // Later users share the label "other".
  static constexpr size_t kMostUsers = 256;

  explicit Usage(prometheus::Registry& registry);

  // `operation` is a name from the registry. The meter lives as long as this does.
  StepMeter& MeterOf(const Engine& engine, std::string_view operation, const std::string& user);

 private:
  using Key = std::tuple<const Engine*, std::string_view, std::string>;

  prometheus::Family<prometheus::Counter>& busy_;
  prometheus::Family<prometheus::Counter>& queued_;
  absl::Mutex mutex_;
  absl::flat_hash_set<std::string> users_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Key, std::unique_ptr<StepMeter>> meters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::server
