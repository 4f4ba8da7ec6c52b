#include "server/access.h"

#include <arpa/inet.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <format>

#include "absl/status/status_macros.h"
#include "common/certificates.h"
#include "common/descriptors.h"

namespace ketstream::server {
namespace {

bool IsLocal(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  in_addr ipv4 = {};
  return IsUnixAddress(address) || host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ipv4) == 1 && ntohl(ipv4.s_addr) >> 24U == 127);
}

}  // namespace

absl::Status CheckAccess(const AccessOptions& options, const std::vector<std::string>& listen) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("--tls_cert and --tls_key go together");
  }
  if (options.tls_cert.empty() && !options.tls_client_ca.empty()) {
    return absl::InvalidArgumentError("--tls_client_ca needs --tls_cert and --tls_key");
  }
  if (options.refresh < absl::Seconds(1) || options.refresh > absl::Hours(24)) {
    return absl::InvalidArgumentError("--credentials_refresh must be from 1s to 24h");
  }
  const auto remote = std::ranges::find_if_not(listen, IsLocal);
  if (remote == listen.end()) return absl::OkStatus();
  if (options.token_file.empty() && options.tls_client_ca.empty()) {
    if (!options.allow_anonymous) {
      return absl::InvalidArgumentError(std::format(
          "{} is beyond loopback, where anyone could use this server. Give it --token_file or "
          "--tls_client_ca, or say that this is meant with --allow_anonymous",
          *remote));
    }
    spdlog::warn("anyone who can reach {} can use this server", *remote);
  } else if (options.tls_cert.empty()) {
    spdlog::warn("{} has no TLS, so tokens cross the network as they are", *remote);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsOf(
    const AccessOptions& options) {
  if (options.tls_cert.empty()) return grpc::InsecureServerCredentials();
  const auto warn = [](const absl::Status& problem) {
    spdlog::warn("keeping the earlier certificates: {}", problem.message());
  };
  ABSL_ASSIGN_OR_RETURN(
      auto files, WatchCertificates({options.tls_cert, options.tls_key, options.tls_client_ca},
                                    options.refresh, warn));
  ABSL_ASSIGN_OR_RETURN(auto tls, grpc::experimental::TlsServerCredentialsOptions::Create(files));
  if (!options.tls_client_ca.empty()) {
    tls.set_root_certificate_provider(files);
    tls.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return KeptWith(files, grpc::experimental::TlsServerCredentials(tls));
}

}  // namespace ketstream::server
