#include "common/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"

namespace ketstream {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Reader = std::unique_ptr<BIO, decltype(&BIO_free)>;

Reader ReaderOf(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// gRPC's threads outlive main, so OpenSSL must not be torn down at exit. gRPC asks for that too,
// but only OpenSSL's first user decides.
[[gnu::constructor]] void KeepOpenSslAtExit() {
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

// Or OpenSSL would ask the terminal for an encrypted key's password.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; }

// Null unless the text has certificates, and none of them is cut short or damaged.
Certificate FirstCertificate(const std::string& text) {
  const Reader reader = ReaderOf(text);
  const auto next = [&] {
    return Certificate(PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassword, nullptr),
                       X509_free);
  };
  Certificate first = next();
  while (first != nullptr && next() != nullptr) {
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) first.reset();
  ERR_clear_error();
  return first;
}

bool IsKeyOf(const std::string& text, const X509& certificate) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      PEM_read_bio_PrivateKey(ReaderOf(text).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  const bool matches = key != nullptr && X509_check_private_key(&certificate, key.get()) == 1;
  ERR_clear_error();
  return matches;
}

absl::StatusOr<std::string> Read(const std::string& path) {
  if (path.empty()) return "";
  const std::ifstream file(path);
  if (!file) {
    return absl::InvalidArgumentError(
        absl::ErrnoToStatus(errno, absl::StrCat("can't read ", path)).message());
  }
  return (std::ostringstream() << file.rdbuf()).str();
}

// gRPC's own watcher takes whatever the files hold. It then fails each handshake without a reason,
// or aborts the process. So this one gives gRPC only the very bytes that it has checked.
class Watcher : public grpc::experimental::InMemoryCertificateProvider {
 public:
  explicit Watcher(CertificateFiles paths) : paths_(std::move(paths)) {}
  ~Watcher() override { stopping_.Notify(); }

  absl::Status Update() {
    ABSL_ASSIGN_OR_RETURN(auto chain, Read(paths_.chain));
    ABSL_ASSIGN_OR_RETURN(auto key, Read(paths_.key));
    ABSL_ASSIGN_OR_RETURN(auto authorities, Read(paths_.authorities));
    const CertificateFiles contents = {chain, key, authorities};
    if (contents == given_) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(Check(contents));
    if (authorities != given_.value_or(CertificateFiles()).authorities) {
      ABSL_RETURN_IF_ERROR(UpdateRoot(authorities));
    }
    if (!chain.empty()) {
      ABSL_RETURN_IF_ERROR(UpdateIdentityKeyCertPair(
          std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{{key, chain}}));
    }
    given_ = contents;
    return absl::OkStatus();
  }

  void Start(absl::Duration refresh, std::function<void(const absl::Status&)> on_problem) {
    thread_ = std::jthread([this, refresh, on_problem = std::move(on_problem)] {
      for (absl::Status last; !stopping_.WaitForNotificationWithTimeout(refresh);) {
        const absl::Status status = Update();
        if (std::exchange(last, status) != status && !status.ok()) on_problem(status);
      }
    });
  }

 private:
  absl::Status Check(const CertificateFiles& contents) const {
    if (!paths_.authorities.empty() && FirstCertificate(contents.authorities) == nullptr) {
      return absl::InvalidArgumentError(paths_.authorities +
                                        " holds no PEM certificate, or a damaged one");
    }
    if (paths_.chain.empty()) return absl::OkStatus();
    const Certificate own = FirstCertificate(contents.chain);
    // TLS also refuses a certificate that is too weak.
    const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls(SSL_CTX_new(TLS_method()),
                                                                SSL_CTX_free);
    if (own == nullptr || SSL_CTX_use_certificate(tls.get(), own.get()) != 1) {
      ERR_clear_error();
      return absl::InvalidArgumentError(paths_.chain + " holds no usable PEM certificate");
    }
    if (!IsKeyOf(contents.key, *own)) {
      return absl::InvalidArgumentError(
          absl::StrCat(paths_.key, " is not the unencrypted PEM key of ", paths_.chain));
    }
    return absl::OkStatus();
  }

  const CertificateFiles paths_;
  std::optional<CertificateFiles> given_;
  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<grpc::experimental::CertificateProviderInterface>> WatchCertificates(
    CertificateFiles paths, absl::Duration refresh,
    std::function<void(const absl::Status&)> on_problem) {
  auto watcher = std::make_shared<Watcher>(std::move(paths));
  ABSL_RETURN_IF_ERROR(watcher->Update());
  watcher->Start(refresh, std::move(on_problem));
  return watcher;
}

}  // namespace ketstream
