// Finds callers' names by their bearer tokens, in a file which may change while the server runs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/token_file.h"

namespace ketstream::server {

// Thread-safe.
class Tokens {
 public:
  // With an empty `path`, every caller is let in. The file is read again when it is needed and the
  // last reading is older than `refresh`. If that fails, the earlier tokens stay.
  static absl::StatusOr<std::unique_ptr<Tokens>> Create(std::string path, absl::Duration refresh);

  // Takes a call's authorization header, which is empty if it has none, and the name in its client
  // certificate, likewise. Returns its user: the first that it has of its token's name, that name,
  // "token-N" for the file's Nth token, and "anonymous".
  absl::StatusOr<std::string> UserOf(std::string_view authorization, std::string_view certified);

 private:
  Tokens(std::string path, absl::Duration refresh) : path_(std::move(path)), refresh_(refresh) {}

  absl::Status Read() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string path_;
  const absl::Duration refresh_;
  absl::Mutex mutex_;
  std::vector<TokenLine> tokens_ ABSL_GUARDED_BY(mutex_);
  absl::Time read_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::server
