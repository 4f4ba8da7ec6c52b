#include "common/certificates.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"

namespace ketstream {
namespace {

// gRPC would start with bad files, and then fail each handshake without a reason.
absl::Status Check(const std::string& chain, const std::string& key,
                   const std::string& authorities) {
  for (const std::string& path : {chain, key, authorities}) {
    if (!path.empty() && access(path.c_str(), R_OK) != 0) {
      return absl::InvalidArgumentError(
          absl::ErrnoToStatus(errno, absl::StrCat("can't read ", path)).message());
    }
  }
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_method()),
                                                             SSL_CTX_free);
  // Or OpenSSL would ask the terminal for an encrypted key's password.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  std::string problem;
  if (!authorities.empty() && SSL_CTX_load_verify_file(context.get(), authorities.c_str()) != 1) {
    problem = absl::StrCat(authorities, " holds no PEM certificate");
  } else if (!chain.empty() &&
             SSL_CTX_use_certificate_chain_file(context.get(), chain.c_str()) != 1) {
    problem = absl::StrCat(chain, " holds no usable PEM certificate");
  } else if (!key.empty() &&
             (SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM) != 1 ||
              SSL_CTX_check_private_key(context.get()) != 1)) {
    problem = absl::StrCat(key, " is not the unencrypted PEM key of ", chain);
  }
  ERR_clear_error();
  return problem.empty() ? absl::OkStatus() : absl::InvalidArgumentError(problem);
}

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::experimental::CertificateProviderInterface>> WatchCertificates(
    const std::string& chain, const std::string& key, const std::string& authorities,
    absl::Duration refresh) {
  KETSTREAM_TRY(Check(chain, key, authorities));
  return std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      key, chain, authorities, "", static_cast<unsigned>(absl::ToInt64Seconds(refresh)));
}

}  // namespace ketstream
