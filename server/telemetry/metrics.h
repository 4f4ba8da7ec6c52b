// The server's Prometheus metrics. docs/operations.md lists them.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/error.h"
#include "server/engine/fleet.h"

namespace ketstream::server {

// What a batch came to.
struct Tally {
  uint64_t output_bytes = 0;
  absl::Duration queue_time;
  absl::Duration copy_time;
  absl::Duration kernel_time;
};

enum class CallKind : uint8_t { kGrpc, kDoorbell, kWorkspace };

// Every series exists from the start, and no label holds text from a client. Thread-safe.
class Metrics {
 public:
  explicit Metrics(const Fleet& fleet);
  ~Metrics();

  // Serves /metrics on "host:port", and returns that with the port that was chosen.
  absl::StatusOr<std::string> Serve(const std::string& address);

  void CountEncoded(const Engine& engine, const kernels::Plan& plan, const Tally& tally);
  void CountEntries(const Engine& engine, const kernels::Plan& plan, int64_t entries);
  void CountCall(CallKind kind);
  void CountError(Cause cause);
  void ObserveTotal(const Engine& engine, absl::Duration time);
  void AddStreams(const Engine& engine, int change);
  void AddWorkspaces(const Engine& engine, int change);

 private:
  class Series;
  struct Endpoint;

  std::shared_ptr<Series> series_;
  std::unique_ptr<Endpoint> endpoint_;
};

}  // namespace ketstream::server
