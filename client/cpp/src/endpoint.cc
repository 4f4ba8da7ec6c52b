#include "client/cpp/src/endpoint.h"

#include <grpcpp/create_channel.h>

#include <regex>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/backoff.h"
#include "client/cpp/src/credentials.h"
#include "client/cpp/src/overload.h"
#include "common/descriptors.h"

namespace ketstream {
namespace {

constexpr std::string_view kErrorPayload = "type.googleapis.com/ketstream.v1.Error";

// A server closes an aged connection as its last call ends, which now and then loses that reply.
// One that is shutting down cancels the calls that still reach it.
constexpr std::string_view kSecondTry = R"("methodConfig": [{
  "name": [{"service": "ketstream.v1.Encoder", "method": "Describe"},
           {"service": "ketstream.v1.Encoder", "method": "AllocateRegion"},
           {"service": "ketstream.v1.Encoder", "method": "OpenDoorbell"}],
  "retryPolicy": {"maxAttempts": 2, "initialBackoff": "0.01s", "maxBackoff": "0.01s",
                  "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}}])";
// Calls take turns among those of a name's addresses that are serving.
constexpr std::string_view kReplicas =
    R"(, "loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""})";

bool IsLoopback(const std::string& address) {
  const std::regex loopback(R"((dns:(///)?|ipv[46]:)?(localhost|127(\.\d+){3}|\[::1\])(:\d+)?)",
                            std::regex::icase);
  return std::regex_match(address, loopback);
}

grpc::ChannelArguments ArgumentsFor(const std::string& address) {
  grpc::ChannelArguments arguments;
  // Or the channels would all share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt("grpc.http2.ping_timeout_ms", 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // So that a replica that has restarted, or is new, is found while a batch is still being resent.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A proxy's loopback is not this host's.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, IsLoopback(address) ? 0 : 1);
  arguments.SetServiceConfigJSON(
      absl::StrCat("{", kSecondTry, IsUnixAddress(address) ? "" : kReplicas, "}"));
  return arguments;
}

absl::Status Recast(const absl::Status& status, absl::StatusCode code, std::string_view message) {
  absl::Status changed(code, message);
  status.ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { changed.SetPayload(key, value); });
  return changed;
}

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
  return Recast(status, status.code(), message);
}

absl::Status WithCause(absl::StatusCode code, std::string_view cause, std::string_view message) {
  v1::Error error;
  error.set_code(static_cast<int>(code));
  error.set_message(message);
  error.set_cause(cause);
  return StatusOf(error);
}

absl::Status TooLarge(std::string_view message) {
  return WithCause(absl::StatusCode::kResourceExhausted, "too_large", message);
}

bool IsOverload(const absl::Status& status) { return ErrorInfoOf(status).cause == "overloaded"; }

bool IsUnreached(const absl::Status& status) {
  return IsTransient(status) && (ErrorInfoOf(status).cause.empty() || IsOverload(status));
}

bool IsRefusal(const absl::Status& status) {
  const std::string cause = ErrorInfoOf(status).cause;
  return status.ok() || cause == "unauthenticated" || cause == "too_many_calls" ||
         cause == "not_found" || cause == "unavailable";
}

absl::Status InWorkspace(const absl::Status& status) {
  return absl::IsNotFound(status) ? Recast(status, absl::StatusCode::kUnavailable, status.message())
                                  : status;
}

absl::StatusOr<std::shared_ptr<const Endpoint>> Endpoint::Create(const std::string& address,
                                                                 const ClientOptions& options) {
  ABSL_RETURN_IF_ERROR(TokenOf(options.credentials).status());
  ABSL_ASSIGN_OR_RETURN(auto credentials, ChannelCredentialsOf(address, options.credentials));
  return std::shared_ptr<const Endpoint>(new Endpoint(address, options, credentials));
}

std::shared_ptr<grpc::Channel> Endpoint::channel(size_t connection) const {
  const absl::MutexLock lock(mutex_);
  std::shared_ptr<grpc::Channel>& channel = channels_[connection];
  if (channel == nullptr || channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    if (channel != nullptr) interrupted_ = true;
    channel = grpc::CreateCustomChannel(address_, credentials_, ArgumentsFor(address_));
  }
  return channel;
}

absl::Status Endpoint::Attempt(absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext*)> call,
                               absl::Time deadline) const {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(Limit(deadline)));
  return Outcome(call(*stub(), Authorised(context)), context);
}

Proxy Endpoint::proxy() const {
  const absl::MutexLock lock(mutex_);
  return proxy_;
}

void Endpoint::Meet(Proxy proxy, absl::Time deadline) const {
  if (proxy.name.empty() || proxy.name == this->proxy().name) return;
  constexpr int kUnknownField = 15;
  v1::DescribeRequest padded;
  padded.mutable_unknown_fields()->AddLengthDelimited(kUnknownField,
                                                      std::string(Proxy::kUsualCallBytes, '\0'));
  if (absl::IsResourceExhausted(Call(&Stub::Describe, padded, deadline).status()))
    proxy.call_bytes = Proxy::kUsualCallBytes;
  const absl::MutexLock lock(mutex_);
  proxy_ = std::move(proxy);
}

absl::StatusOr<v1::DescribeResponse> Endpoint::Describe(absl::Time deadline) const {
  v1::DescribeResponse server;
  Proxy found;
  const auto ask = [&](Stub& stub, grpc::ClientContext* context) {
    grpc::Status status = stub.Describe(context, {}, &server);
    if (status.ok()) found = Proxy::In(*context);
    return status;
  };
  ABSL_RETURN_IF_ERROR(Attempt(ask, deadline));
  Meet(std::move(found), deadline);
  if (server.limits().max_pauli_terms() > 0) return server;
  return WithCause(absl::StatusCode::kFailedPrecondition, "old_server",
                   absl::StrCat("the server at ", address_,
                                " is too old for this client: it is an early 0.1.0, without "
                                "circuits or expectations. Upgrade the server"));
}

absl::StatusOr<v1::DescribeResponse> Endpoint::FirstDescription() const {
  const absl::Time patience = Limit(absl::InfiniteFuture());
  for (Backoff backoff(options_.retries);;) {
    absl::StatusOr<v1::DescribeResponse> server = Describe(absl::InfiniteFuture());
    // TLS was refused, and would be again.
    if (absl::StrContains(server.status().message(), "SSL routines")) return server;
    const bool has_cause = !ErrorInfoOf(server.status()).cause.empty();
    const absl::Time limit = has_cause ? absl::InfiniteFuture() : patience;
    if (absl::Now() >= limit || !backoff.PauseToRetry(server.status(), limit)) return server;
  }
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
  if (status.error_code() == grpc::StatusCode::UNAVAILABLE) interrupted_ = true;
  return Interpret(status);
}

absl::Status Endpoint::Interpret(const grpc::Status& status) const {
  const std::string details = status.error_message();
  const std::string message = absl::StrCat(address_, ": ", details);
  // What gRPC says of a message that is beyond a limit, and of a proxy's refusal of one.
  for (const std::string_view words : {"larger than max", "size exceeds", "status: 413"}) {
    if (absl::StrContains(details, words)) return absl::ResourceExhaustedError(message);
  }
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  const Credentials& given = options_.credentials;
  const bool has_tls = given.tls || !given.ca_file.empty() || !given.cert_file.empty();
  if (code == absl::StatusCode::kResourceExhausted || absl::StrContains(details, "Buffers full") ||
      (code == absl::StatusCode::kUnavailable && TurnsConnectionsAway(details, has_tls))) {
    return WithCause(
        absl::StatusCode::kUnavailable, "overloaded",
        absl::StrCat(address_,
                     " cuts calls and connections, as a server does whose buffers are "
                     "full. Send less at once, or raise the server's --buffer_memory (",
                     details, ")"));
  }
  // A server's gRPC cancels the calls that reach it while it shuts down, and a proxy resets calls.
  // The client cancels only those whose status it no longer needs.
  const bool was_reset = code == absl::StatusCode::kCancelled ||
                         code == absl::StatusCode::kInternal || code == absl::StatusCode::kUnknown;
  return {was_reset ? absl::StatusCode::kUnavailable : code, message};
}

}  // namespace client
}  // namespace ketstream
