// A running server: engines, service, sockets and metrics, put together.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server.h>

#include <memory>
#include <string>
#include <vector>

#include "server/access.h"
#include "server/service/doorbells.h"
#include "server/service/tokens.h"

namespace ketstream::server {

struct ServerOptions {
  // Each is "host:port" or "unix:path". Port 0 takes any free one.
  std::vector<std::string> listen = {"127.0.0.1:50051"};
  // Empty for none.
  std::string metrics_listen = "127.0.0.1:9464";
  // Where health is also served, always in plain text. Empty for nowhere.
  std::string health_listen;
  AccessOptions access;
  absl::Duration shutdown_grace = absl::Seconds(20);
  // What gRPC may read ahead for each stream, and hold in all. These and the other budgets of host
  // memory are chosen by memory_defaults.h if they are zero.
  uint64_t stream_window = 0;
  uint64_t buffer_memory = 0;
  // The process with which the server ends, or zero.
  int parent = 0;
  FleetOptions fleet;
  Limits limits;
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(ServerOptions options);

  // Reports NOT_SERVING, answers the batches that it has accepted within the grace period, and
  // stops.
  ~Server();

 private:
  explicit Server(ServerOptions options) : options_(std::move(options)) {}

  absl::Status Assemble();
  absl::Status Listen(const StreamContext& context);
  absl::Status ListenForProbes();

  // Each member uses only those above it.
  const ServerOptions options_;
  Admission admission_{options_.limits};
  const std::unique_ptr<Tracer> tracer_ = Tracer::FromEnvironment();
  std::unique_ptr<Tokens> tokens_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<DescriptorServer> descriptors_;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<Metrics> metrics_;
  std::unique_ptr<Workspaces> workspaces_;
  std::unique_ptr<Streams> streams_;
  std::unique_ptr<Doorbells> doorbells_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<grpc::Server> probes_;
};

}  // namespace ketstream::server
