#include "server/service/encoder_service.h"

#include <atomic>

#include "ketstream/v1/encoder.grpc.pb.h"
#include "server/service/description.h"
#include "server/service/messages.h"
#include "server/service/plain_values.h"
#include "server/wire/conversions.h"

namespace ketstream::server {
namespace {

using BytesReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// The common name in a client's certificate, which TLS has verified. Empty if there is none.
std::string CertifiedName(const grpc::CallbackServerContext& context) {
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer == nullptr) return "";
  const std::vector<grpc::string_ref> names = peer->FindPropertyValues("x509_common_name");
  return names.empty() ? "" : std::string(names.front().data(), names.front().size());
}

// Empty if the client has sent none with this key.
std::string MetadataOf(const grpc::CallbackServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

// One call's admission, and its way of ending.
class Call {
 public:
  // `rpc` is the method's name, for the log.
  Call(grpc::CallbackServerContext& context, std::string_view rpc, Metrics& metrics, Tokens& tokens)
      : context_(context),
        rpc_(rpc),
        metrics_(metrics),
        tokens_(tokens),
        authorization_(MetadataOf(context, "authorization")) {
    const std::string certified = CertifiedName(context);
    const absl::StatusOr<std::string> user = tokens.UserOf(authorization_, certified);
    access_ = user.status();
    who_ = {user.value_or(certified), context.peer()};
  }

  // It may outlive the call.
  Caller caller(Method method) const {
    const auto check = [&tokens = tokens_, authorization = authorization_] {
      return tokens.UserOf(authorization, "").status();
    };
    return {.method = method,
            .check_access = check,
            .who = who_,
            .traceparent = MetadataOf(context_, "traceparent")};
  }

  // Unless this is OK, the call must end with it and do nothing else.
  const absl::Status& access() const { return access_; }

  grpc::CallbackServerContext& context() const { return context_; }
  Metrics& metrics() const { return metrics_; }

  grpc::Status Outcome(const v1::Error& error) const {
    context_.AddTrailingMetadata("ketstream-error-bin", error.SerializeAsString());
    return {static_cast<grpc::StatusCode>(error.code()), error.message()};
  }

  // Also counts and logs an error.
  grpc::Status Outcome(const absl::Status& status) const {
    if (!status.ok()) LogFailure(who_, rpc_, status);
    return StreamOutcome(status);
  }

  // A stream logs its own errors.
  grpc::Status StreamOutcome(const absl::Status& status) const {
    if (status.ok()) return grpc::Status::OK;
    metrics_.CountError(DetailsOf(status).cause);
    return Outcome(ErrorOf(status));
  }

  // Replies with the action's status, or without running it if the caller has no access.
  grpc::ServerUnaryReactor* Answer(absl::FunctionRef<absl::Status()> action) const {
    return Reply(access_.ok() ? action() : access_);
  }

  grpc::ServerUnaryReactor* Reply(const absl::Status& status) const {
    grpc::ServerUnaryReactor* reactor = context_.DefaultReactor();
    reactor->Finish(Outcome(status));
    return reactor;
  }

 private:
  grpc::CallbackServerContext& context_;
  std::string_view rpc_;
  Metrics& metrics_;
  Tokens& tokens_;
  std::string authorization_;
  Who who_;
  absl::Status access_;
};

// A reactor that carries one BatchStream, and deletes itself when gRPC is done with it.
template <typename Reactor>
class StreamReactor : public Reactor, public Transport {
 public:
  explicit StreamReactor(Call call) : call_(std::move(call)) {}

  Reactor* Start(Streams& streams, Method method) {
    absl::StatusOr<std::shared_ptr<BatchStream>> stream = streams.Open(*this, CallerFor(method));
    if (stream.ok()) {
      call_.metrics().CountCall(CallKind::kGrpc);
      stream_ = *std::move(stream);
      stream_->Start();
    } else {
      this->Finish(call_.Outcome(stream.status()));
    }
    return this;
  }

  void OnCancel() override {
    if (stream_ != nullptr) stream_->OnCancel();
  }
  void OnDone() override { delete this; }
  void Abort() override { call_.context().TryCancel(); }

 protected:
  virtual Caller CallerFor(Method method) { return call_.caller(method); }
  const Call& call() const { return call_; }
  BatchStream& stream() const { return *stream_; }

 private:
  Call call_;
  std::shared_ptr<BatchStream> stream_;
};

// Gram's messages have the same fields as Encode's, so this serves both.
class BatchReactor : public StreamReactor<BytesReactor> {
 public:
  using StreamReactor::StreamReactor;

  void Read(v1::EncodeRequest& request) override {
    request_ = &request;
    StartRead(&received_);
  }
  bool Write(const v1::EncodeResponse& response) override {
    Serialize(response, sent_);
    StartWrite(&sent_);
    return false;
  }
  void End(const absl::Status& status) override { Finish(call().StreamOutcome(status)); }

  void OnReadDone(bool ok) override {
    const absl::Status status = ok ? Parse(received_, *request_) : absl::OkStatus();
    if (!status.ok()) return stream().OnBadRead(status);
    stream().OnRead(ok);
  }
  void OnWriteDone(bool ok) override {
    sent_.Clear();
    stream().OnWrite(ok);
  }

 private:
  v1::EncodeRequest* request_ = nullptr;
  grpc::ByteBuffer received_;
  grpc::ByteBuffer sent_;
};

// Plays the client of a stream that has one batch of plain values.
class ValuesReactor : public StreamReactor<grpc::ServerUnaryReactor> {
 public:
  ValuesReactor(const Call& call, const v1::EncodeValuesRequest& values,
                std::deque<v1::EncodeRequest> requests, grpc::ByteBuffer& response)
      : StreamReactor(call), result_(values), requests_(std::move(requests)), response_(response) {}

  void Read(v1::EncodeRequest& request) override {
    const bool has_more = !requests_.empty();
    request.Clear();
    if (has_more) {
      request = std::move(requests_.front());
      requests_.pop_front();
    }
    stream().OnRead(has_more);
  }

  bool Write(const v1::EncodeResponse& response) override {
    result_.Take(response);
    return true;
  }

  void End(const absl::Status& status) override {
    if (const auto& error = result_.error()) return Finish(call().Outcome(*error));
    if (status.ok()) Serialize(result_.Response(), response_);
    Finish(call().StreamOutcome(status));
  }

 protected:
  Caller CallerFor(Method method) override {
    Caller caller = call().caller(method);
    caller.check_arrays = std::bind_front(&PlainResult::Expect, &result_);
    return caller;
  }

 private:
  PlainResult result_;
  std::deque<v1::EncodeRequest> requests_;
  grpc::ByteBuffer& response_;
};

class WorkspaceReactor : public grpc::ServerWriteReactor<v1::OpenWorkspaceResponse> {
 public:
  WorkspaceReactor(const Call& call, Workspaces& workspaces, std::string_view device)
      : call_(call), workspaces_(workspaces) {
    if (!call.access().ok()) {
      Finish(call.Outcome(call.access()));
      return;
    }
    absl::StatusOr<v1::OpenWorkspaceResponse> opened =
        workspaces.Open(call.caller(Method::kEncode), device, [this](absl::Status reason) {
          reason_ = std::move(reason);
          FinishIfLast();
        });
    if (opened.ok()) {
      response_ = *std::move(opened);
      StartWrite(&response_);
    } else {
      Finish(call.Outcome(opened.status()));
    }
  }

  void OnWriteDone(bool /*ok*/) override { FinishIfLast(); }
  // The workspace may have been closed already.
  void OnCancel() override { workspaces_.Close(response_.workspace_id()).IgnoreError(); }
  void OnDone() override { delete this; }

 private:
  // The call ends when both its one write and the workspace have.
  void FinishIfLast() {
    if (--outstanding_ == 0) Finish(call_.Outcome(reason_));
  }

  Call call_;
  Workspaces& workspaces_;
  v1::OpenWorkspaceResponse response_;
  absl::Status reason_;
  std::atomic<int> outstanding_ = 2;
};

// The calls with rows take bytes, so that a message is measured before it is parsed.
using Service = v1::Encoder::WithRawCallbackMethod_Encode<
    v1::Encoder::WithRawCallbackMethod_Gram<v1::Encoder::WithRawCallbackMethod_EncodeValues<
        v1::Encoder::WithCallbackMethod_Describe<v1::Encoder::WithCallbackMethod_OpenWorkspace<
            v1::Encoder::WithCallbackMethod_AllocateRegion<
                v1::Encoder::WithCallbackMethod_OpenDoorbell<
                    v1::Encoder::WithCallbackMethod_ReleaseRegion<
                        v1::Encoder::WithCallbackMethod_CloseWorkspace<
                            v1::Encoder::Service>>>>>>>>>;

class EncoderService : public Service {
 public:
  using Context = grpc::CallbackServerContext;

  EncoderService(const StreamContext& context, Streams& streams, Doorbells& doorbells,
                 Tokens& tokens)
      : workspaces_(context.workspaces),
        metrics_(context.metrics),
        streams_(streams),
        doorbells_(doorbells),
        tokens_(tokens),
        description_(DescriptionOf(context.runtime.fleet(), context.limits)) {}

  BytesReactor* Encode(Context* context) override {
    return (new BatchReactor(CallOf(context, "Encode")))->Start(streams_, Method::kEncode);
  }

  BytesReactor* Gram(Context* context) override {
    return (new BatchReactor(CallOf(context, "Gram")))->Start(streams_, Method::kGram);
  }

  grpc::ServerUnaryReactor* EncodeValues(Context* context, const grpc::ByteBuffer* bytes,
                                         grpc::ByteBuffer* response) override {
    const Call call = CallOf(context, "EncodeValues");
    if (!call.access().ok()) return call.Reply(call.access());
    grpc::ByteBuffer shared = *bytes;
    v1::EncodeValuesRequest values;
    if (const absl::Status status = Parse(shared, values); !status.ok()) return call.Reply(status);
    absl::StatusOr<std::deque<v1::EncodeRequest>> requests = RequestsOf(values);
    if (!requests.ok()) return call.Reply(requests.status());
    return (new ValuesReactor(call, values, *std::move(requests), *response))
        ->Start(streams_, MethodOf(values.role()));
  }

  grpc::ServerUnaryReactor* Describe(Context* context, const v1::DescribeRequest* /*request*/,
                                     v1::DescribeResponse* response) override {
    const Call call = CallOf(context, "Describe");
    if (call.access().ok()) *response = description_;
    return call.Reply(call.access());
  }

  grpc::ServerWriteReactor<v1::OpenWorkspaceResponse>* OpenWorkspace(
      Context* context, const v1::OpenWorkspaceRequest* request) override {
    return new WorkspaceReactor(CallOf(context, "OpenWorkspace"), workspaces_, request->device());
  }

  grpc::ServerUnaryReactor* AllocateRegion(Context* context,
                                           const v1::AllocateRegionRequest* request,
                                           v1::AllocateRegionResponse* response) override {
    const Call call = CallOf(context, "AllocateRegion");
    if (!call.access().ok()) return call.Reply(call.access());
    const auto workspace = workspaces_.Use(request->workspace_id(), call.caller(Method::kEncode));
    if (!workspace.ok()) return call.Reply(workspace.status());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    (*workspace)
        ->AllocateRegion(
            *request, [call, reactor, response](absl::StatusOr<v1::AllocateRegionResponse> region) {
              if (region.ok()) *response = *region;
              reactor->Finish(call.Outcome(region.status()));
            });
    return reactor;
  }

  grpc::ServerUnaryReactor* ReleaseRegion(Context* context, const v1::ReleaseRegionRequest* request,
                                          v1::ReleaseRegionResponse* /*response*/) override {
    const Call call = CallOf(context, "ReleaseRegion");
    return call.Answer([&]() -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(auto workspace,
                            workspaces_.Use(request->workspace_id(), call.caller(Method::kEncode)));
      return workspace->ReleaseRegion(request->region_id());
    });
  }

  grpc::ServerUnaryReactor* OpenDoorbell(Context* context, const v1::OpenDoorbellRequest* request,
                                         v1::OpenDoorbellResponse* response) override {
    const Call call = CallOf(context, "OpenDoorbell");
    return call.Answer([&]() -> absl::Status {
      const std::string& id = request->workspace_id();
      ABSL_ASSIGN_OR_RETURN(auto workspace, workspaces_.Use(id, call.caller(Method::kEncode)));
      ABSL_ASSIGN_OR_RETURN(auto socket, doorbells_.Open(id, call.caller(Method::kEncode)));
      ABSL_ASSIGN_OR_RETURN(auto token, workspace->Offer(std::move(socket)));
      response->set_descriptor_token(token);
      return absl::OkStatus();
    });
  }

  grpc::ServerUnaryReactor* CloseWorkspace(Context* context,
                                           const v1::CloseWorkspaceRequest* request,
                                           v1::CloseWorkspaceResponse* /*response*/) override {
    return CallOf(context, "CloseWorkspace").Answer([&] {
      return workspaces_.Close(request->workspace_id());
    });
  }

 private:
  Call CallOf(Context* context, std::string_view rpc) const {
    return {*context, rpc, metrics_, tokens_};
  }

  Workspaces& workspaces_;
  Metrics& metrics_;
  Streams& streams_;
  Doorbells& doorbells_;
  Tokens& tokens_;
  const v1::DescribeResponse description_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEncoderService(const StreamContext& context, Streams& streams,
                                                  Doorbells& doorbells, Tokens& tokens) {
  return std::make_unique<EncoderService>(context, streams, doorbells, tokens);
}

}  // namespace ketstream::server
