// The server's Prometheus metrics. docs/operations.md lists them.
#pragma once

#include <prometheus/collectable.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/error.h"
#include "server/runtime/runtime.h"

namespace ketstream::server {

enum class CallKind : uint8_t { kGrpc, kDoorbell, kWorkspace };

// Every series but a user's exists from the start, and no label holds text that a client has
// chosen. Thread-safe.
class Metrics : public Observer {
 public:
  explicit Metrics(const Runtime& runtime);
  ~Metrics() override;

  // Serves /metrics on "host:port", and returns that with the port that was chosen.
  absl::StatusOr<std::string> Serve(const std::string& address);

  // A batch that succeeds counts once, with its last part.
  void PartEnded(const Engine& engine, const Work& work, const Output& output) override;
  // As in Usage.
  StepMeter& MeterOf(const Engine& engine, std::string_view operation, const std::string& user);
  void CountCall(CallKind kind);
  void CountError(Cause cause);
  void ObserveTotal(const Engine& engine, absl::Duration time);
  void AddStreams(const Engine& engine, int change);
  void AddWorkspaces(const Engine& engine, int change);

 private:
  class Series;
  struct Endpoint;

  std::shared_ptr<Series> series_;
  // It may be null.
  std::shared_ptr<prometheus::Collectable> gpus_;
  std::unique_ptr<Endpoint> endpoint_;
};

}  // namespace ketstream::server
