#include "server/service/tokens.h"

#include <openssl/crypto.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/error.h"

namespace ketstream::server {

absl::StatusOr<std::unique_ptr<Tokens>> Tokens::Create(std::string path, absl::Duration refresh) {
  auto tokens = absl::WrapUnique(new Tokens(std::move(path), refresh));
  if (tokens->path_.empty()) return tokens;
  const absl::MutexLock lock(tokens->mutex_);
  ABSL_RETURN_IF_ERROR(tokens->Read());
  if (tokens->tokens_.empty()) return absl::InvalidArgumentError(tokens->path_ + " holds no token");
  return tokens;
}

absl::Status Tokens::Read() {
  read_at_ = absl::Now();
  ABSL_ASSIGN_OR_RETURN(tokens_, ReadTokenFile(path_));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Tokens::UserOf(std::string_view authorization,
                                           std::string_view certified) {
  if (path_.empty()) return std::string(certified.empty() ? "anonymous" : certified);
  constexpr std::string_view kScheme = "bearer ";
  if (!absl::StartsWithIgnoreCase(authorization, kScheme)) {
    return Error(Cause::kUnauthenticated,
                 "this server needs a bearer token, and the call has none");
  }
  const std::string_view given = absl::StripAsciiWhitespace(authorization.substr(kScheme.size()));
  const absl::MutexLock lock(mutex_);
  if (absl::Now() - read_at_ > refresh_) {
    if (const absl::Status status = Read(); !status.ok()) {
      spdlog::warn("keeping the earlier tokens: {}", status.message());
    } else if (tokens_.empty()) {
      spdlog::warn("refusing every call: {} holds only comments", path_);
    }
  }
  const auto found = std::ranges::find_if(tokens_, [&](const TokenLine& line) {
    return line.token.size() == given.size() &&
           CRYPTO_memcmp(line.token.data(), given.data(), given.size()) == 0;
  });
  if (found == tokens_.end())
    return Error(Cause::kUnauthenticated, "this server doesn't know the call's token");
  if (!found->name.empty()) return found->name;
  if (!certified.empty()) return std::string(certified);
  return absl::StrCat("token-", found - tokens_.begin() + 1);
}

}  // namespace ketstream::server
