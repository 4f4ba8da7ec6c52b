#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "server/service/encoder_service.h"

namespace ketstream::server {
namespace {

void Configure(grpc::ServerBuilder& builder, const Limits& limits) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.max_message_bytes));
  // Or two servers would share a port without a word.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A small compressed message could expand far beyond the limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // Pings find a client whose host has vanished. Clients may ping every 5 s.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  auto server = absl::WrapUnique(new Server(std::move(options)));
  KETSTREAM_TRY(server->Assemble());
  return server;
}

absl::Status Server::Assemble() {
  std::vector<std::string> descriptor_paths;
  for (const std::string& address : options_.listen) {
    const std::string path = UnixPathOf(address);
    if (!path.empty()) descriptor_paths.push_back(DescriptorSocketBeside(path));
  }
  KETSTREAM_LET(descriptors, DescriptorServer::Create(descriptor_paths));
  descriptors_ = std::move(descriptors);
  KETSTREAM_LET(fleet, Fleet::Create(options_.fleet));
  fleet_ = std::move(fleet);
  metrics_ = std::make_unique<Metrics>(*fleet_);
  if (!options_.metrics_listen.empty()) {
    KETSTREAM_LET(address, metrics_->Serve(options_.metrics_listen));
    spdlog::info("metrics on http://{}/metrics", address);
  }
  workspaces_ = std::make_unique<Workspaces>(*fleet_, *descriptors_, *metrics_, options_.limits);
  const StreamContext context = {*fleet_, *workspaces_, *metrics_, options_.limits, absl::Now};
  streams_ = std::make_unique<Streams>(context);
  return Listen(context);
}

absl::Status Server::Listen(const StreamContext& context) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder, options_.limits);
  service_ = MakeEncoderService(context, *streams_);
  builder.RegisterService(service_.get());
  std::vector<std::string> addresses = options_.listen;
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    builder.AddListeningPort(addresses[i], grpc::InsecureServerCredentials(), &ports[i]);
  }
  grpc_ = builder.BuildAndStart();
  if (grpc_ == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("can't listen on ", absl::StrJoin(addresses, ","),
                     ": an address is in use, or is not one of this host's"));
  }
  grpc_->GetHealthCheckService()->SetServingStatus("ketstream.v1.Encoder", true);
  for (size_t i = 0; i < addresses.size(); ++i) {
    if (addresses[i].ends_with(":0"))
      addresses[i].replace(addresses[i].size() - 1, 1, absl::StrCat(ports[i]));
  }
  spdlog::info("version {} listening on {}", KETSTREAM_VERSION, absl::StrJoin(addresses, ","));
  return absl::OkStatus();
}

Server::~Server() {
  if (grpc_ == nullptr) return;
  grpc_->GetHealthCheckService()->Shutdown();
  streams_->Drain(absl::Now() + options_.shutdown_grace);
  workspaces_->Shutdown();
  // Leaves time for the last statuses to go out, then cancels what remains.
  grpc_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
}

}  // namespace ketstream::server
