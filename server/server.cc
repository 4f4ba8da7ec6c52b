#include "server/server.h"

#include <grpc/event_engine/event_engine.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/machine.h"
#include "server/memory_defaults.h"
#include "server/service/encoder_service.h"

namespace ketstream::server {
namespace {

constexpr const char* kServiceName = "ketstream.v1.Encoder";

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
  // Without this one, that has no effect.
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", 20'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  // With no limit on the grace that follows, so no call is cut.
  const int64_t age = absl::ToInt64Milliseconds(limits.max_connection_age);
  if (age < INT_MAX / 2)
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, static_cast<int>(age));
}

void BoundBuffers(grpc::ServerBuilder& builder, const ServerOptions& options) {
  // By itself gRPC widens each stream's window to 16 MiB or more, and fills it while the stream
  // waits.
  const auto window = static_cast<int>(options.stream_window);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, window);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, std::min(window, 4 << 20));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.buffer_memory));
}

void FitMemory(ServerOptions& options) {
  const Machine machine = {UsableMemory(), UsableCores(), Fleet::MostGpus(options.fleet)};
  const uint64_t most = ChooseMemoryDefaults(machine, options);
  spdlog::info("of {} MiB of memory, circuits get {} MiB, compiling {} and gRPC's buffers {}",
               machine.memory >> 20U, options.limits.circuit_bytes >> 20U,
               options.limits.plan.compile_bytes >> 20U, options.buffer_memory >> 20U);
  if (most > machine.memory) {
    spdlog::warn("under load the server may need {} MiB, and it has only {}", most >> 20U,
                 machine.memory >> 20U);
  }
}

auto OnGrpcThreads() {
  return [threads = grpc_event_engine::experimental::GetDefaultEventEngine()](
             absl::Duration delay, absl::AnyInvocable<void()> task) {
    if (delay <= absl::ZeroDuration()) return threads->Run(std::move(task));
    threads->RunAfter(absl::ToChronoNanoseconds(delay), std::move(task));
  };
}

std::string WithPort(const std::string& address, int port) {
  return address.ends_with(":0") ? absl::StrCat(address.substr(0, address.size() - 1), port)
                                 : address;
}

// gRPC would make up a name for a socket without one, and replace a live program's without a word.
absl::Status CheckSocket(const std::string& address) {
  const std::string path = UnixPathOf(address);
  if (!path.empty()) return CheckUnused(path);
  if (!address.starts_with("unix:") && address != "unix-abstract:") return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the address ", Quoted(address), " names no socket"));
}

absl::Status CannotListen(std::string_view addresses) {
  return absl::FailedPreconditionError(absl::StrCat(
      "can't listen on ", addresses, ": an address is in use, or is not one of this host's"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  FitMemory(options);
  auto server = absl::WrapUnique(new Server(std::move(options)));
  ABSL_RETURN_IF_ERROR(server->Assemble());
  return server;
}

absl::Status Server::Assemble() {
  ABSL_RETURN_IF_ERROR(CheckAccess(options_.access, options_.listen));
  ABSL_ASSIGN_OR_RETURN(tokens_,
                        Tokens::Create(options_.access.token_file, options_.access.refresh));
  ABSL_ASSIGN_OR_RETURN(credentials_, CredentialsOf(options_.access));
  for (const std::string& address : options_.listen) ABSL_RETURN_IF_ERROR(CheckSocket(address));
  ABSL_RETURN_IF_ERROR(CheckSocket(options_.health_listen));
  std::vector<std::string> descriptor_paths;
  for (const std::string& address : options_.listen) {
    const std::string path = UnixPathOf(address);
    if (!path.empty()) descriptor_paths.push_back(DescriptorSocketBeside(path));
  }
  const bool only_paths = descriptor_paths.size() == options_.listen.size();
  ABSL_ASSIGN_OR_RETURN(descriptors_, DescriptorServer::Create(descriptor_paths, !only_paths));
  ABSL_ASSIGN_OR_RETURN(auto fleet, Fleet::Create(options_.fleet));
  for (const auto& engine : fleet->engines()) {
    const EngineOptions& own = engine->options();
    spdlog::info("engine {}: {}, with {} MiB of host and {} MiB of device memory", own.name,
                 engine->info().model, own.memory.total.host >> 20U,
                 own.memory.total.device >> 20U);
  }
  runtime_ = std::make_unique<Runtime>(std::move(fleet), options_.limits.OfPrograms());
  metrics_ = std::make_unique<Metrics>(*runtime_);
  if (!options_.metrics_listen.empty()) {
    ABSL_ASSIGN_OR_RETURN(auto address, metrics_->Serve(options_.metrics_listen));
    spdlog::info("metrics on http://{}/metrics", address);
  }
  workspaces_ =
      std::make_unique<Workspaces>(runtime_->fleet(), *descriptors_, *metrics_, options_.limits);
  const StreamContext context = {*runtime_,  *workspaces_, *metrics_,       options_.limits,
                                 admission_, absl::Now,    OnGrpcThreads(), tracer_.get()};
  streams_ = std::make_unique<Streams>(context);
  ABSL_ASSIGN_OR_RETURN(doorbells_, Doorbells::Create(*streams_, *metrics_));
  return Listen(context);
}

absl::Status Server::Listen(const StreamContext& context) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder, options_.limits);
  BoundBuffers(builder, options_);
  service_ = MakeEncoderService(context, *streams_, *doorbells_, *tokens_);
  builder.RegisterService(service_.get());
  std::vector<std::string> addresses = options_.listen;
  std::vector<int> ports(addresses.size());
  for (size_t i = 0; i < addresses.size(); ++i) {
    builder.AddListeningPort(
        addresses[i],
        IsUnixAddress(addresses[i]) ? grpc::InsecureServerCredentials() : credentials_, &ports[i]);
  }
  grpc_ = builder.BuildAndStart();
  if (grpc_ == nullptr) return CannotListen(absl::StrJoin(addresses, ","));
  grpc_->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  if (!options_.health_listen.empty()) {
    ABSL_RETURN_IF_ERROR(ListenForProbes());
  }
  for (size_t i = 0; i < addresses.size(); ++i) addresses[i] = WithPort(addresses[i], ports[i]);
  spdlog::info("version {} listening on {}", KETSTREAM_VERSION, absl::StrJoin(addresses, ","));
  return absl::OkStatus();
}

absl::Status Server::ListenForProbes() {
  grpc::ServerBuilder builder;
  Configure(builder, {.max_message_bytes = 4096});
  int port = 0;
  builder.AddListeningPort(options_.health_listen, grpc::InsecureServerCredentials(), &port);
  probes_ = builder.BuildAndStart();
  if (probes_ == nullptr) return CannotListen(options_.health_listen);
  probes_->GetHealthCheckService()->SetServingStatus(kServiceName, true);
  spdlog::info("health on {}", WithPort(options_.health_listen, port));
  return absl::OkStatus();
}

Server::~Server() {
  if (grpc_ == nullptr) return;
  grpc_->GetHealthCheckService()->Shutdown();
  if (probes_ != nullptr) probes_->GetHealthCheckService()->Shutdown();
  streams_->Drain(absl::Now() + options_.shutdown_grace);
  workspaces_->Shutdown();
  // Leaves time for the last statuses to go out, then cancels what remains.
  grpc_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
  if (probes_ != nullptr) probes_->Shutdown(std::chrono::system_clock::now());
}

}  // namespace ketstream::server
