// Statuses that carry a machine-readable cause.
#pragma once

#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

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

// The error for a failed allocation. It is made in advance, since making one takes memory too.
const absl::Status& NoMemory();

// The error for a thread that the system refused. It doesn't throw.
absl::Status NoThread(const std::system_error& error);

// Returns what `action` does, or an error if it fails to get memory or a thread. The standard
// library reports those two by exceptions, which would otherwise end the process.
template <typename Action>
auto CatchingFailures(Action action) -> decltype(action()) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    return NoMemory();
  } catch (const std::system_error& error) {
    return NoThread(error);
  }
}

// A status that `Error` did not make has the cause kInternal.
ErrorDetails DetailsOf(const absl::Status& status);

// A client's text made fit for a message: quoted, escaped and cut to a short length.
std::string Quoted(std::string_view text);

}  // namespace ketstream
