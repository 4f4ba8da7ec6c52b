// TLS files, for the server and the client alike.
#pragma once

#include <grpcpp/security/tls_certificate_provider.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace ketstream {

// Checks the PEM files now, and reads them again every `refresh`. An empty path is left out.
absl::StatusOr<std::shared_ptr<grpc::experimental::CertificateProviderInterface>> WatchCertificates(
    const std::string& chain, const std::string& key, const std::string& authorities,
    absl::Duration refresh);

}  // namespace ketstream
