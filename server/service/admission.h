// Whether a call may start a stream, and whether it may stay open between two.
#pragma once

#include <format>
#include <functional>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/registry.h"
#include "server/service/limits.h"
#include "server/service/quota.h"
#include "server/telemetry/failure_log.h"
#include "server/wire/conversions.h"

namespace ketstream::server {

// The RPC whose batches a call carries.
enum class Method : uint8_t { kEncode, kGram };

// The RPC that takes batches of this role.
inline Method MethodOf(v1::Role role) {
  return OperationOf(role) == &kernels::operations::kGram ? Method::kGram : Method::kEncode;
}

// What a transport knows about its call.
struct Caller {
  Method method = Method::kEncode;
  // Asked at the start of each stream and then about once a second, so none outlasts its token.
  std::function<absl::Status()> check_access = absl::OkStatus;
  // It is kept until the call has ended and none of its batches is running.
  std::shared_ptr<void> held;
  Who who;
  // From the call's metadata.
  std::string traceparent;
  // If set, it sees each batch's arrays before they get any memory, and may refuse them.
  std::function<absl::Status(const kernels::Task&)> check_arrays;
};

// A call holds one share at a time. Thread-safe.
class Admission {
 public:
  explicit Admission(const Limits& limits)
      : max_streams_(limits.max_streams),
        streams_(limits.max_streams),
        idle_calls_(limits.max_idle_calls) {}

  // At the limit, `make_room` may end another user's stream for a user's new one, and says whether
  // it has. This is set before any call arrives.
  void set_make_room(std::function<bool(const std::string& user)> make_room) {
    make_room_ = std::move(make_room);
  }

  // No stream's mutex may be held.
  absl::StatusOr<Quota::Share> StartStream(const Caller& caller) {
    ABSL_RETURN_IF_ERROR(caller.check_access());
    if (Quota::Share share = streams_.Take()) return share;
    // The stream that makes room first answers its batches, and the newcomer doesn't wait for that.
    Quota::Share beyond = streams_.Take(max_streams_);
    if (beyond != nullptr && make_room_(caller.who.user)) return beyond;
    return Error(
        Cause::kTooManyCalls,
        std::format("the server has its limit of {} streams (--max_streams)", max_streams_));
  }

  // Null if the call must end instead.
  Quota::Share GoIdle() { return idle_calls_.Take(); }

 private:
  const uint64_t max_streams_;
  Quota streams_;
  Quota idle_calls_;
  std::function<bool(const std::string&)> make_room_;
};

}  // namespace ketstream::server
