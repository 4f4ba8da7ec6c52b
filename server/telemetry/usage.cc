#include "server/telemetry/usage.h"

#include <prometheus/counter.h>
#include <utf8_validity.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace ketstream::server {
namespace {

class Counters : public StepMeter {
 public:
  Counters(prometheus::Counter& busy, prometheus::Counter& queued) : busy_(busy), queued_(queued) {}

  void Add(absl::Time /*start*/, absl::Duration busy, absl::Duration queued) override {
    busy_.Increment(absl::ToDoubleSeconds(busy));
    queued_.Increment(absl::ToDoubleSeconds(queued));
  }

 private:
  prometheus::Counter& busy_;
  prometheus::Counter& queued_;
};

}  // namespace

std::string LabelOf(const std::string& text) {
  const bool is_text =
      utf8_range::IsStructurallyValid(text) && std::ranges::none_of(text, absl::ascii_iscntrl);
  return is_text ? text : absl::CHexEscape(text);
}

Usage::Usage(prometheus::Registry& registry)
    : busy_(
          prometheus::BuildCounter()
              .Name("ketstream_busy_seconds_total")
              .Help("The engine's time, counted after each step. Steps that run at once share it.")
              .Register(registry)),
      queued_(prometheus::BuildCounter()
                  .Name("ketstream_queued_seconds_total")
                  .Help("The time that steps have waited for the engine, added up.")
                  .Register(registry)) {}

StepMeter& Usage::MeterOf(const Engine& engine, std::string_view operation,
                          const std::string& user) {
  const absl::MutexLock lock(mutex_);
  if (users_.size() < kMostUsers) users_.insert(user);
  const std::string name = users_.contains(user) ? user : "other";
  std::unique_ptr<StepMeter>& meter = meters_[Key(&engine, operation, name)];
  if (meter == nullptr) {
    const prometheus::Labels labels = {{"device", engine.options().name},
                                       {"operation", std::string(operation)},
                                       {"user", LabelOf(name)}};
    meter = std::make_unique<Counters>(busy_.Add(labels), queued_.Add(labels));
  }
  return *meter;
}

}  // namespace ketstream::server
