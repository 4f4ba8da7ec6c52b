#include "server/telemetry/failure_log.h"

#include <spdlog/spdlog.h>

#include <array>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/error.h"

namespace ketstream::server {
namespace {

constexpr int kLinesInSecond = 10;

// One cause's lines in the present second.
struct Allowance {
  absl::Time since;
  int written = 0;
  uint64_t left_out = 0;
};

struct Allowances {
  absl::Mutex mutex;
  std::array<Allowance, kCauseCount> of_cause ABSL_GUARDED_BY(mutex);
};

}  // namespace

void LogFailure(const Who& who, std::string_view operation, const absl::Status& status) {
  const Cause cause = DetailsOf(status).cause;
  const absl::Time now = absl::Now();
  static absl::NoDestructor<Allowances> allowances;
  Allowances& all = *allowances;
  absl::ReleasableMutexLock lock(all.mutex);
  Allowance& own = all.of_cause[static_cast<int>(cause)];
  if (absl::AbsDuration(now - own.since) >= absl::Seconds(1)) own = {now, 0, own.left_out};
  if (own.written == kLinesInSecond) {
    ++own.left_out;
    return;
  }
  ++own.written;
  const uint64_t left_out = std::exchange(own.left_out, 0);
  lock.Release();
  const bool needs_operator = cause == Cause::kInternal || cause == Cause::kStalled;
  spdlog::log(needs_operator ? spdlog::level::warn : spdlog::level::info,
              "failed: user={} peer={} operation={} cause={}{}: {}", Quoted(who.user),
              Quoted(who.peer), operation.empty() ? "none" : operation, NameOf(cause),
              left_out > 0 ? absl::StrCat(" left_out=", left_out) : "", status.message());
}

}  // namespace ketstream::server
