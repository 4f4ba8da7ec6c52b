// The connections to one server.
#pragma once

#include <grpcpp/client_context.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "ketstream/client.h"
#include "ketstream/v1/encoder.grpc.pb.h"

namespace ketstream::client {

absl::Status StatusOf(const v1::Error& error);

// Keeps the code and the ErrorInfo.
absl::Status WithMessage(const absl::Status& status, std::string_view message);

// Whether a stream's status says that another call may do better. Streams have no deadline, so that
// code is the server's, for a stream that stalled.
inline bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// For a batch that has been resent so many times.
absl::Duration PauseBeforeResending(int resent);

class Endpoint {
 public:
  // Each connection is made when it is first used.
  static absl::StatusOr<std::shared_ptr<const Endpoint>> Create(const std::string& address,
                                                                const ClientOptions& options);

  const std::string& address() const { return address_; }
  const ClientOptions& options() const { return options_; }

  size_t connections() const { return stubs_.size(); }
  v1::Encoder::Stub& stub(size_t connection = 0) const { return *stubs_[connection]; }

  // Adds the token, if there is one, and returns the context.
  grpc::ClientContext* Authorised(grpc::ClientContext& context) const;

  bool MayResend(const absl::Status& status, int resent) const {
    return IsTransient(status) && resent < options_.retries;
  }

  // How a finished call ended.
  absl::Status Outcome(const grpc::Status& status, const grpc::ClientContext& context) const;

  // Makes a unary call, such as &v1::Encoder::Stub::Describe.
  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (v1::Encoder::Stub::*method)(grpc::ClientContext*,
                                                                          const Request&,
                                                                          Response*),
                                const Request& request) const {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + options_.timeout));
    Response response;
    const grpc::Status status = (stub().*method)(Authorised(context), request, &response);
    if (!status.ok()) return Outcome(status, context);
    return response;
  }

 private:
  Endpoint(std::string address, ClientOptions options)
      : address_(std::move(address)), options_(std::move(options)) {}

  std::string address_;
  ClientOptions options_;
  std::vector<std::unique_ptr<v1::Encoder::Stub>> stubs_;
};

}  // namespace ketstream::client
