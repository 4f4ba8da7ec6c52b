// TLS files, for the server and the client alike.
#pragma once

#include <grpcpp/security/tls_certificate_provider.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace ketstream {

// gRPC's credentials don't keep the watcher that they were made with, so this pointer to them does.
template <typename Credentials>
std::shared_ptr<Credentials> KeptWith(std::shared_ptr<void> watcher,
                                      std::shared_ptr<Credentials> credentials) {
  Credentials* pointer = credentials.get();
  return {std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<Credentials>>>(
              std::move(watcher), std::move(credentials)),
          pointer};
}

// PEM files. An empty path is left out.
struct CertificateFiles {
  std::string chain;
  std::string key;
  std::string authorities;

  bool operator==(const CertificateFiles&) const = default;
};

// Checks the files now, and again every `refresh` for as long as the result is kept. If they are
// bad by then, the last good ones stay, and `on_problem` is told once, on another thread.
absl::StatusOr<std::shared_ptr<grpc::experimental::CertificateProviderInterface>> WatchCertificates(
    CertificateFiles paths, absl::Duration refresh,
    std::function<void(const absl::Status&)> on_problem);

}  // namespace ketstream
