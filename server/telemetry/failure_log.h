// The log's lines about refused, cancelled and failed calls and batches.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace ketstream::server {

// Whom a call is from. `user` is empty if it has shown no valid token and no certificate.
struct Who {
  std::string user;
  // The address, as gRPC writes it.
  std::string peer;
};

// Each cause gets at most ten lines a second, so a flood of one hides no other. A line says how
// many of its cause were left out before it. Thread-safe.
void LogFailure(const Who& who, std::string_view operation, const absl::Status& status);

}  // namespace ketstream::server
