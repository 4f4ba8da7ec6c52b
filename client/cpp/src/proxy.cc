#include "client/cpp/src/proxy.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "ketstream/client.h"

namespace ketstream::client {

Proxy Proxy::In(const grpc::ClientContext& context) {
  const auto& headers = context.GetServerInitialMetadata();
  const auto server = headers.find("server");
  if (server == headers.end()) return {headers.contains("date") ? "unknown" : ""};
  return {absl::AsciiStrToLower(std::string_view(server->second.data(), server->second.size()))};
}

absl::Duration Proxy::open_time() const {
  return name.empty() || name == "envoy" ? absl::InfiniteDuration() : absl::Seconds(20);
}

size_t Proxy::RowsInCall(uint64_t fixed_bytes, uint64_t row_bytes) const {
  const uint64_t taken = fixed_bytes + call_bytes / 128;
  if (call_bytes == UINT64_MAX || row_bytes == 0 || taken + row_bytes > call_bytes) return SIZE_MAX;
  return (call_bytes - taken) / row_bytes;
}

absl::Status Proxy::Explain(const absl::Status& failure, uint64_t sent_bytes,
                            absl::Duration age) const {
  if (failure.ok() || !ErrorInfoOf(failure).cause.empty()) return failure;
  const bool was_cut = absl::IsUnavailable(failure);
  if (absl::StrContains(failure.message(), "status: 413") || (was_cut && sent_bytes > call_bytes)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        failure.message(), ". A proxy refuses a call of ", sent_bytes,
        " bytes. Send smaller batches, or lift its limit: in nginx, client_max_body_size 0"));
  }
  if (name.empty() || !was_cut || age <= absl::Seconds(14)) return failure;
  return absl::UnavailableError(absl::StrCat(
      failure.message(), ". The call had lasted ", absl::ToInt64Seconds(age),
      " s, so a proxy's limit may have cut it: respondingTimeouts.readTimeout in Traefik, "
      "client_body_timeout or grpc_read_timeout in nginx, or the route's timeout in Envoy"));
}

}  // namespace ketstream::client
