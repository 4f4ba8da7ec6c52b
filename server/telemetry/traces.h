// OpenTelemetry traces of batches, which are exported by OTLP over gRPC:
//
//   the caller's span
//     ketstream.OPERATION   |---------------------------------------------|  until the reply goes
//       compile             |------|                                         for a new circuit
//       queue                      |---------|                               until the first step
//       device                               |-------------------------|     until the last ends
//
// A batch's steps take turns with others', so the span `device` says how much of it was its own.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "server/runtime/submission.h"
#include "server/telemetry/failure_log.h"

namespace ketstream::server {

struct Interval {
  absl::Time start;
  absl::Time end;
};

// What is known of a batch when it is admitted.
struct TracedBatch {
  // W3C's header, which may be empty or malformed. The batch then starts a trace of its own.
  std::string_view traceparent;
  std::string_view operation;
  const Who& who;
  std::string_view device;
  uint64_t rows;
  std::optional<Interval> compiling;
  // It is told of each step too, unless it is null.
  std::shared_ptr<StepMeter> meter;
};

// One batch's spans, which end when this is dropped. Thread-safe.
class BatchTrace : public StepMeter {
 public:
  // A batch that is never answered counts as cancelled.
  virtual void Answer(const absl::Status& status) = 0;
};

// Thread-safe.
class Tracer {
 public:
  // Null unless the standard OTEL_ variables ask for traces.
  static std::unique_ptr<Tracer> FromEnvironment();

  // Exports what is left, for up to a second.
  virtual ~Tracer() = default;

  // Null if the batch isn't sampled.
  virtual std::shared_ptr<BatchTrace> Start(const TracedBatch& batch) = 0;
};

}  // namespace ketstream::server
