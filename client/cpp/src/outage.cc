#include "client/cpp/src/outage.h"

#include <regex>

#include "absl/time/clock.h"
#include "common/descriptors.h"

namespace ketstream::client {

bool AwaitLink(const Endpoint& endpoint, absl::Time deadline) {
  if (IsUnixAddress(endpoint.address())) return true;
  // What gRPC says when nothing answers, and when nothing answers a proxy.
  const std::regex silence(
      "Deadline Exceeded|time[d ]*out|No route to host|unreachable|DNS server|status: 504",
      std::regex::icase);
  const absl::Time give_up = absl::Now() + absl::Minutes(2);
  while (absl::Now() < deadline) {
    const absl::Status answer =
        endpoint.Describe(std::min(deadline, absl::Now() + absl::Seconds(10))).status();
    if (!IsUnreached(answer) || !std::regex_search(std::string(answer.message()), silence)) break;
    if (deadline == absl::InfiniteFuture() && absl::Now() > give_up) return false;
    absl::SleepFor(std::min(absl::Milliseconds(500), deadline - absl::Now()));
  }
  return true;
}

}  // namespace ketstream::client
