// Statuses that carry a machine-readable cause.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace ketstream {

enum class Cause : uint8_t {
  kInternal,
  kBadEncoding,
  kBadShape,
  kBadObservable,
  kBadFraming,
  kBadPlace,
  kNotFinite,
  kZeroNorm,
  kBadBasisValue,
  kPhaseOverflow,
  kOutOfDomain,
  kTooLarge,
  kOutOfMemory,
  kTooManyCalls,
  kNotFound,
  kCannotShare,
  kUnauthenticated,
  kStalled,
  kCancelled,
  kUnavailable,
};
inline constexpr int kCauseCount = static_cast<int>(Cause::kUnavailable) + 1;

// A lower-case name, such as "zero_norm".
std::string_view NameOf(Cause cause);

struct ErrorDetails {
  Cause cause = Cause::kInternal;
  std::optional<uint64_t> row;
  std::optional<uint64_t> column;
  std::optional<uint64_t> bytes_needed;
  std::optional<uint64_t> bytes_limit;
};

// The cause decides the status code.
absl::Status Error(const ErrorDetails& details, std::string_view message);
inline absl::Status Error(Cause cause, std::string_view message) {
  return Error(ErrorDetails{.cause = cause}, message);
}

inline absl::Status ShuttingDown() {
  return Error(Cause::kUnavailable, "the server is shutting down");
}

// A status that `Error` did not make has the cause kInternal.
ErrorDetails DetailsOf(const absl::Status& status);

// A client's text made fit for a message: quoted, escaped and cut to a short length.
std::string Quoted(std::string_view text);

}  // namespace ketstream
