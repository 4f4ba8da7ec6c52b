#include "client/cpp/src/backoff.h"

#include <algorithm>
#include <array>
#include <random>

#include "absl/time/clock.h"
#include "client/cpp/src/endpoint.h"

namespace ketstream::client {
namespace {

// Before the first resend to a server that has gone away, the second, and any later one.
constexpr std::array kPauseSeconds = {0.05, 0.5, 2.0};
// An overloaded server is alive and will recover, so each retry is worth this many tries.
constexpr int kTriesForOverload = 4;
constexpr std::array kOverloadPauseSeconds = {0.5, 1.0, 2.0, 4.0, 8.0};

double Between(double least, double most) {
  std::random_device random;
  return std::uniform_real_distribution(least, most)(random);
}

}  // namespace

bool Backoff::Allows(const absl::Status& failure) const {
  return IsTransient(failure) && outages_ + overloads_ / kTriesForOverload < retries_;
}

void Backoff::Pause(const absl::Status& failure, absl::Time deadline) const {
  const double seconds = IsOverload(failure)
                             ? kOverloadPauseSeconds[std::min(overloads_, 4)] * Between(0.25, 1.5)
                             : kPauseSeconds[std::min(outages_, 2)] * Between(1, 1.25);
  absl::SleepFor(std::min(absl::Seconds(seconds), deadline - absl::Now()));
}

void Backoff::Count(const absl::Status& failure) {
  ++(IsOverload(failure) ? overloads_ : outages_);
}

bool Backoff::PauseToRetry(const absl::Status& failure, absl::Time deadline) {
  if (!Allows(failure)) return false;
  Pause(failure, deadline);
  Count(failure);
  return true;
}

}  // namespace ketstream::client
