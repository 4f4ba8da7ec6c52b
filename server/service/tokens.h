// Checks callers' bearer tokens against a file, which may change while the server runs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace ketstream::server {

// Thread-safe.
class Tokens {
 public:
  // With an empty `path`, every caller is let in. The file is read again when it is needed and the
  // last reading is older than `refresh`. If that fails, the earlier tokens stay.
  static absl::StatusOr<std::unique_ptr<Tokens>> Create(std::string path, absl::Duration refresh);

  // Takes a call's authorization header, which is empty if it has none.
  absl::Status Check(std::string_view authorization);

 private:
  Tokens(std::string path, absl::Duration refresh) : path_(std::move(path)), refresh_(refresh) {}

  absl::Status Read() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string path_;
  const absl::Duration refresh_;
  absl::Mutex mutex_;
  std::vector<std::string> tokens_ ABSL_GUARDED_BY(mutex_);
  absl::Time read_at_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::server
