// What a client does differently behind an HTTP proxy, so that its default limits cut no call. The
// Python client's _rpc/proxy.py has the same rules, and a table of the proxies.
#pragma once

#include <grpcpp/client_context.h>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace ketstream::client {

// The default stands for none, or for one that passes everything on.
struct Proxy {
  // nginx's default limit on a call's requests.
  static constexpr uint64_t kUsualCallBytes = uint64_t{1} << 20U;

  // From the headers of a response.
  static Proxy In(const grpc::ClientContext& context);

  // A little more than a batch adds to a call's requests, if it has this many bytes of its own.
  static constexpr uint64_t Framed(uint64_t bytes) { return bytes + bytes / 256 + 256; }

  // For how long a call takes batches. It is then half-closed, and still gets its replies.
  absl::Duration open_time() const;

  // How many rows fit one call. SIZE_MAX if not even one does, since cutting is then no help.
  size_t RowsInCall(uint64_t fixed_bytes, uint64_t row_bytes) const;

  // Names the setting that is likely to have cut a call of this size and age.
  absl::Status Explain(const absl::Status& failure, uint64_t sent_bytes, absl::Duration age) const;

  // The header `server`, or "unknown" without it.
  std::string name;
  // The most that the requests of one call may add up to.
  uint64_t call_bytes = UINT64_MAX;
};

}  // namespace ketstream::client
