// Who may connect, and how.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace ketstream::server {

// All but the last two are paths, or empty.
struct AccessOptions {
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string token_file;
  absl::Duration refresh = absl::Seconds(10);
  bool allow_anonymous = false;
};

// Refuses options that contradict each other, or that would let in anyone on the network unasked.
absl::Status CheckAccess(const AccessOptions& options, const std::vector<std::string>& listen);

// For TCP. They follow changes to the files.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsOf(
    const AccessOptions& options);

}  // namespace ketstream::server
