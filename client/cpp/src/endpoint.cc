#include "client/cpp/src/endpoint.h"

#include <grpcpp/create_channel.h>

#include "absl/strings/str_cat.h"
#include "client/cpp/src/credentials.h"
#include "common/descriptors.h"
#include "common/status_macros.h"

namespace ketstream {
namespace {

constexpr std::string_view kErrorPayload = "type.googleapis.com/ketstream.v1.Error";

// A server closes an aged connection as its last call ends, which now and then loses that reply.
constexpr std::string_view kSecondTry = R"("methodConfig": [{
  "name": [{"service": "ketstream.v1.Encoder", "method": "Describe"},
           {"service": "ketstream.v1.Encoder", "method": "AllocateRegion"}],
  "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.01s", "maxBackoff": "0.01s",
                  "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}])";
// Calls take turns among those of a name's addresses that are serving.
constexpr std::string_view kReplicas =
    R"(, "loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""})";

}  // namespace

ErrorInfo ErrorInfoOf(const absl::Status& status) {
  v1::Error error;
  if (!error.ParseFromString(status.GetPayload(kErrorPayload).value_or(absl::Cord()))) return {};
  ErrorInfo info = {.cause = error.cause()};
  if (error.has_row()) info.row = error.row();
  if (error.has_column()) info.column = error.column();
  if (error.has_bytes_needed()) info.bytes_needed = error.bytes_needed();
  if (error.has_bytes_limit()) info.bytes_limit = error.bytes_limit();
  return info;
}

namespace client {

absl::Status StatusOf(const v1::Error& error) {
  absl::Status status(static_cast<absl::StatusCode>(error.code()), error.message());
  status.SetPayload(kErrorPayload, error.SerializeAsCord());
  return status;
}

absl::Status WithMessage(const absl::Status& status, std::string_view message) {
  absl::Status changed(status.code(), message);
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { changed.SetPayload(key, value); });
  return changed;
}

absl::Duration PauseBeforeResending(int resent) {
  constexpr std::array kMilliseconds = {50, 500, 2000};
  return absl::Milliseconds(kMilliseconds[std::min(resent, 2)]);
}

absl::StatusOr<std::shared_ptr<const Endpoint>> Endpoint::Create(const std::string& address,
                                                                 const ClientOptions& options) {
  KETSTREAM_TRY(TokenOf(options.credentials).status());
  KETSTREAM_LET(credentials, ChannelCredentialsOf(address, options.credentials));
  grpc::ChannelArguments arguments;
  // Or the channels would all share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // So that a replica that has restarted, or is new, is found while a batch is still being resent.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetServiceConfigJSON(
      absl::StrCat("{", kSecondTry, IsUnixAddress(address) ? "" : kReplicas, "}"));
  std::shared_ptr<Endpoint> endpoint(new Endpoint(address, options));
  for (int i = 0; i < options.connections; ++i) {
    endpoint->stubs_.push_back(
        v1::Encoder::NewStub(grpc::CreateCustomChannel(address, credentials, arguments)));
  }
  return endpoint;
}

grpc::ClientContext* Endpoint::Authorised(grpc::ClientContext& context) const {
  // If the file has become unreadable since Create, the server will say that a token is missing.
  const std::string token = TokenOf(options_.credentials).value_or("");
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
  return &context;
}

absl::Status Endpoint::Outcome(const grpc::Status& status,
                               const grpc::ClientContext& context) const {
  if (status.ok()) return absl::OkStatus();
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto found = trailers.find("ketstream-error-bin");
  v1::Error error;
  if (found != trailers.end() &&
      error.ParseFromString(std::string_view(found->second.data(), found->second.size()))) {
    return StatusOf(error);
  }
  return {static_cast<absl::StatusCode>(status.error_code()),
          absl::StrCat(address_, ": ", status.error_message())};
}

}  // namespace client
}  // namespace ketstream
