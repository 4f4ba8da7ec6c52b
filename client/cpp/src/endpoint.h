// The connections to one server.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/cpp/src/proxy.h"
#include "ketstream/client.h"
#include "ketstream/v1/encoder.grpc.pb.h"

namespace ketstream::client {

absl::Status StatusOf(const v1::Error& error);

// An error of the client's own that has an ErrorInfo::cause.
absl::Status WithCause(absl::StatusCode code, std::string_view cause, std::string_view message);

// The client's own refusal of an array that no memory holds.
absl::Status TooLarge(std::string_view message);

// Keeps the code and the ErrorInfo.
absl::Status WithMessage(const absl::Status& status, std::string_view message);

// Whether a stream's status says that another call may do better. Streams have no deadline, so that
// code is the server's, for a stream that stalled.
inline bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// Whether the server's gRPC cut the call or the connection, because its buffers are full.
bool IsOverload(const absl::Status& status);

// Whether the server itself gave no answer, because it is away or overloaded.
bool IsUnreached(const absl::Status& status);

// Whether a server that ends a call with this has started on none of its unanswered batches.
bool IsRefusal(const absl::Status& status);

// A workspace that isn't found has gone with its server, so trying again may work.
absl::Status InWorkspace(const absl::Status& status);

// Thread-safe.
class Endpoint {
 public:
  using Stub = v1::Encoder::Stub;

  // Each connection is made when it is first used.
  static absl::StatusOr<std::shared_ptr<const Endpoint>> Create(const std::string& address,
                                                                const ClientOptions& options);

  const std::string& address() const { return address_; }
  const ClientOptions& options() const { return options_; }

  // Its calls outlive it.
  std::shared_ptr<grpc::Channel> channel(size_t connection) const;
  std::unique_ptr<Stub> stub() const { return v1::Encoder::NewStub(channel(0)); }

  // Adds the token, if there is one, and returns the context.
  grpc::ClientContext* Authorised(grpc::ClientContext& context) const;

  // How a finished call ended.
  absl::Status Outcome(const grpc::Status& status, const grpc::ClientContext& context) const;

  // What the descriptions have come through.
  Proxy proxy() const;

  // Whether the server has gone away since this was last asked.
  bool TakeInterruption() const { return interrupted_.exchange(false); }

  // The earlier of `deadline` and the end of ClientOptions::timeout.
  absl::Time Limit(absl::Time deadline) const {
    return std::min(deadline, absl::Now() + options_.timeout);
  }

  // Makes a short call, by a function that takes a stub and a context and returns the status.
  absl::Status Attempt(absl::FunctionRef<grpc::Status(Stub&, grpc::ClientContext*)> call,
                       absl::Time deadline) const;

  // Makes a unary call, such as &Stub::Describe.
  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request, absl::Time deadline) const {
    Response response;
    const auto call = [&](Stub& stub, grpc::ClientContext* context) {
      return (stub.*method)(context, request, &response);
    };
    ABSL_RETURN_IF_ERROR(Attempt(call, deadline));
    return response;
  }

  // Fails with the cause "old_server" if the server lacks what this client needs.
  absl::StatusOr<v1::DescribeResponse> Describe(absl::Time deadline) const;

  // Asks as often as a batch is sent, but only for ClientOptions::timeout if nothing answers.
  absl::StatusOr<v1::DescribeResponse> FirstDescription() const;

 private:
  // Finds the limit of a proxy that is new.
  void Meet(Proxy proxy, absl::Time deadline) const;

  // For a call that ended with no error of Ketstream's in its trailers.
  absl::Status Interpret(const grpc::Status& status) const;

  Endpoint(std::string address, ClientOptions options,
           std::shared_ptr<grpc::ChannelCredentials> credentials)
      : address_(std::move(address)),
        options_(std::move(options)),
        credentials_(std::move(credentials)) {}

  const std::string address_;
  const ClientOptions options_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  mutable absl::Mutex mutex_;
  // A channel that has failed waits a while before it connects again, so it is replaced instead.
  mutable std::map<size_t, std::shared_ptr<grpc::Channel>> channels_ ABSL_GUARDED_BY(mutex_);
  mutable Proxy proxy_ ABSL_GUARDED_BY(mutex_);
  mutable std::atomic<bool> interrupted_ = false;
};

}  // namespace ketstream::client
