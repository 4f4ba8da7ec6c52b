#include "client/cpp/src/endpoint.h"

#include <grpcpp/create_channel.h>

#include "absl/strings/str_cat.h"

namespace ketstream {
namespace {

constexpr std::string_view kErrorPayload = "type.googleapis.com/ketstream.v1.Error";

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

Endpoint::Endpoint(std::string address, const ClientOptions& options)
    : address_(std::move(address)), options_(options) {
  grpc::ChannelArguments arguments;
  // Or the channels would all share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's own retries would keep a copy of what was sent.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  for (int i = 0; i < options.connections; ++i) {
    stubs_.push_back(v1::Encoder::NewStub(
        grpc::CreateCustomChannel(address_, grpc::InsecureChannelCredentials(), arguments)));
  }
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
