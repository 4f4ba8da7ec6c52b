#include "common/error.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/base/no_destructor.h"
#include "absl/strings/cord.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace ketstream {
namespace {

using Code = absl::StatusCode;
using Payload = std::array<char, sizeof(ErrorDetails)>;

constexpr std::string_view kPayloadKey = "ketstream/ErrorDetails";

struct CauseInfo {
  std::string_view name;
  Code code;
};

// In the order of Cause.
constexpr std::array<CauseInfo, kCauseCount> kCauses = {{
    {"internal", Code::kInternal},
    {"bad_encoding", Code::kInvalidArgument},
    {"bad_shape", Code::kInvalidArgument},
    {"bad_observable", Code::kInvalidArgument},
    {"bad_framing", Code::kInvalidArgument},
    {"bad_place", Code::kInvalidArgument},
    {"not_finite", Code::kInvalidArgument},
    {"zero_norm", Code::kInvalidArgument},
    {"bad_basis_value", Code::kInvalidArgument},
    {"phase_overflow", Code::kInvalidArgument},
    {"out_of_domain", Code::kInvalidArgument},
    {"too_large", Code::kResourceExhausted},
    {"out_of_memory", Code::kResourceExhausted},
    {"too_many_calls", Code::kUnavailable},
    {"not_found", Code::kNotFound},
    {"cannot_share", Code::kFailedPrecondition},
    {"unauthenticated", Code::kUnauthenticated},
    {"stalled", Code::kDeadlineExceeded},
    {"cancelled", Code::kCancelled},
    {"unavailable", Code::kUnavailable},
}};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): nothing can run without these few bytes.
const absl::NoDestructor<absl::Status> kNoMemory(Error(Cause::kOutOfMemory,
                                                       "the process has run out of memory"));

}  // namespace

std::string_view NameOf(Cause cause) { return kCauses[static_cast<int>(cause)].name; }

absl::Status Error(const ErrorDetails& details, std::string_view message) {
  absl::Status status(kCauses[static_cast<int>(details.cause)].code, message);
  const auto payload = std::bit_cast<Payload>(details);
  status.SetPayload(kPayloadKey, absl::Cord(std::string_view(payload.data(), payload.size())));
  return status;
}

const absl::Status& NoMemory() { return *kNoMemory; }

absl::Status NoThread(const std::system_error& error) {
  try {
    return Error(Cause::kOutOfMemory, absl::StrCat("can't start a thread: ", error.what()));
  } catch (const std::bad_alloc&) {
    return NoMemory();
  }
}

ErrorDetails DetailsOf(const absl::Status& status) {
  const std::optional<absl::Cord> stored = status.GetPayload(kPayloadKey);
  if (!stored) return {};
  Payload payload;
  std::ranges::copy(stored->Chars(), payload.begin());
  return std::bit_cast<ErrorDetails>(payload);
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxLength = 64;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxLength)),
                      text.size() > kMaxLength ? "...\"" : "\"");
}

}  // namespace ketstream
