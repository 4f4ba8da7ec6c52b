#include "client/cpp/src/credentials.h"

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "common/certificates.h"
#include "common/descriptors.h"
#include "common/token_file.h"

namespace ketstream::client {

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ChannelCredentialsOf(
    std::string_view address, const Credentials& credentials) {
  if (credentials.cert_file.empty() != credentials.key_file.empty()) {
    return absl::InvalidArgumentError("cert_file and key_file go together");
  }
  const bool has_files = !credentials.ca_file.empty() || !credentials.cert_file.empty();
  if (IsUnixAddress(address) || !(credentials.tls || has_files))
    return grpc::InsecureChannelCredentials();
  grpc::experimental::TlsChannelCredentialsOptions options;
  if (!has_files) return grpc::experimental::TlsCredentials(options);
  const auto warn = [](const absl::Status& problem) {
    LOG(WARNING) << "keeping the earlier certificates: " << problem.message();
  };
  ABSL_ASSIGN_OR_RETURN(auto files, WatchCertificates({credentials.cert_file, credentials.key_file,
                                                       credentials.ca_file},
                                                      absl::Seconds(1), warn));
  if (!credentials.ca_file.empty()) options.set_root_certificate_provider(files);
  if (!credentials.cert_file.empty()) options.set_identity_certificate_provider(files);
  return KeptWith(files, grpc::experimental::TlsCredentials(options));
}

absl::StatusOr<std::string> TokenOf(const Credentials& credentials) {
  if (credentials.token_file.empty()) {
    if (credentials.token.empty() || IsToken(credentials.token)) return credentials.token;
    return absl::InvalidArgumentError("a token is one word of printable ASCII characters");
  }
  if (!credentials.token.empty())
    return absl::InvalidArgumentError("set token or token_file, not both");
  ABSL_ASSIGN_OR_RETURN(auto tokens, ReadTokenFile(credentials.token_file));
  if (tokens.empty()) return absl::InvalidArgumentError(credentials.token_file + " holds no token");
  return tokens.front().token;
}

}  // namespace ketstream::client
