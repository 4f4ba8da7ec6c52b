#include "server/service/encoder_service.h"

#include <atomic>

#include "ketstream/v1/encoder.grpc.pb.h"
#include "server/service/plain_values.h"
#include "server/service/wire.h"

namespace ketstream::server {
namespace {

// One call's way of ending.
class Call {
 public:
  Call(grpc::CallbackServerContext& context, Metrics& metrics)
      : context_(context), metrics_(metrics) {}

  grpc::CallbackServerContext& context() const { return context_; }

  grpc::Status Outcome(const v1::Error& error) const {
    context_.AddTrailingMetadata("ketstream-error-bin", error.SerializeAsString());
    return {static_cast<grpc::StatusCode>(error.code()), error.message()};
  }

  // Also counts an error.
  grpc::Status Outcome(const absl::Status& status) const {
    if (status.ok()) return grpc::Status::OK;
    metrics_.CountError(DetailsOf(status).cause);
    return Outcome(ErrorOf(status));
  }

  grpc::ServerUnaryReactor* Reply(const absl::Status& status) const {
    grpc::ServerUnaryReactor* reactor = context_.DefaultReactor();
    reactor->Finish(Outcome(status));
    return reactor;
  }

 private:
  grpc::CallbackServerContext& context_;
  Metrics& metrics_;
};

// A reactor that carries one EncodeStream, and deletes itself when gRPC is done with it.
template <typename Reactor>
class StreamReactor : public Reactor, public Transport {
 public:
  explicit StreamReactor(const Call& call) : call_(call) {}

  Reactor* Start(Streams& streams) {
    absl::StatusOr<std::shared_ptr<EncodeStream>> stream = streams.Open(*this);
    if (stream.ok()) {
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
  const Call& call() const { return call_; }
  EncodeStream& stream() const { return *stream_; }

 private:
  Call call_;
  std::shared_ptr<EncodeStream> stream_;
};

class EncodeReactor
    : public StreamReactor<grpc::ServerBidiReactor<v1::EncodeRequest, v1::EncodeResponse>> {
 public:
  using StreamReactor::StreamReactor;

  void Read(v1::EncodeRequest& request) override { StartRead(&request); }
  void Write(const v1::EncodeResponse& response) override { StartWrite(&response); }
  void End(const absl::Status& status) override { Finish(call().Outcome(status)); }

  void OnReadDone(bool ok) override { stream().OnRead(ok); }
  void OnWriteDone(bool ok) override { stream().OnWrite(ok); }
};

// Plays the client of a stream of one batch.
class ValuesReactor : public StreamReactor<grpc::ServerUnaryReactor> {
 public:
  ValuesReactor(const Call& call, v1::EncodeRequest request, v1::EncodeValuesResponse& response)
      : StreamReactor(call),
        qubits_(request.batches(0).encoding().qubits()),
        request_(std::move(request)),
        response_(response) {}

  void Read(v1::EncodeRequest& request) override {
    request = std::exchange(request_, {});
    stream().OnRead(request.batches_size() > 0);
  }

  void Write(const v1::EncodeResponse& response) override {
    if (response.replies_size() > 0) reply_ = response.replies(0);
    states_.Append(response.data());
    stream().OnWrite(true);
  }

  void End(const absl::Status& status) override {
    if (!status.ok()) return Finish(call().Outcome(status));
    if (reply_.has_error()) return Finish(call().Outcome(reply_.error()));
    response_.set_device(reply_.device());
    AddStates(std::exchange(states_, {}), qubits_, response_);
    Finish(grpc::Status::OK);
  }

 private:
  int qubits_;
  v1::EncodeRequest request_;
  v1::Reply reply_;
  absl::Cord states_;
  v1::EncodeValuesResponse& response_;
};

class WorkspaceReactor : public grpc::ServerWriteReactor<v1::OpenWorkspaceResponse> {
 public:
  WorkspaceReactor(const Call& call, Workspaces& workspaces, std::string_view device)
      : call_(call), workspaces_(workspaces) {
    absl::StatusOr<v1::OpenWorkspaceResponse> opened =
        workspaces.Open(call.context().peer(), device, [this](absl::Status reason) {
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

class EncoderService : public v1::Encoder::CallbackService {
 public:
  using Context = grpc::CallbackServerContext;

  EncoderService(const StreamContext& context, Streams& streams)
      : workspaces_(context.workspaces),
        metrics_(context.metrics),
        streams_(streams),
        description_(DescriptionOf(context.fleet, context.limits)) {}

  grpc::ServerBidiReactor<v1::EncodeRequest, v1::EncodeResponse>* Encode(
      Context* context) override {
    return (new EncodeReactor({*context, metrics_}))->Start(streams_);
  }

  grpc::ServerUnaryReactor* EncodeValues(Context* context, const v1::EncodeValuesRequest* values,
                                         v1::EncodeValuesResponse* response) override {
    const Call call(*context, metrics_);
    absl::StatusOr<v1::EncodeRequest> request = RequestOf(*values);
    if (!request.ok()) return call.Reply(request.status());
    return (new ValuesReactor(call, *std::move(request), *response))->Start(streams_);
  }

  grpc::ServerUnaryReactor* Describe(Context* context, const v1::DescribeRequest* /*request*/,
                                     v1::DescribeResponse* response) override {
    *response = description_;
    return Call(*context, metrics_).Reply(absl::OkStatus());
  }

  grpc::ServerWriteReactor<v1::OpenWorkspaceResponse>* OpenWorkspace(
      Context* context, const v1::OpenWorkspaceRequest* request) override {
    return new WorkspaceReactor({*context, metrics_}, workspaces_, request->device());
  }

  grpc::ServerUnaryReactor* AllocateRegion(Context* context,
                                           const v1::AllocateRegionRequest* request,
                                           v1::AllocateRegionResponse* response) override {
    const Call call(*context, metrics_);
    const auto workspace = workspaces_.Find(request->workspace_id());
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

  grpc::ServerUnaryReactor* CloseWorkspace(Context* context,
                                           const v1::CloseWorkspaceRequest* request,
                                           v1::CloseWorkspaceResponse* /*response*/) override {
    return Call(*context, metrics_).Reply(workspaces_.Close(request->workspace_id()));
  }

 private:
  Workspaces& workspaces_;
  Metrics& metrics_;
  Streams& streams_;
  const v1::DescribeResponse description_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeEncoderService(const StreamContext& context, Streams& streams) {
  return std::make_unique<EncoderService>(context, streams);
}

}  // namespace ketstream::server
