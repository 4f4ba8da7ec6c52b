#include "ketstream/client.h"

#include "absl/strings/str_cat.h"
#include "client/cpp/src/gram_call.h"
#include "client/cpp/src/stream_state.h"
#include "common/status_macros.h"

namespace ketstream {

Stream::Stream(std::unique_ptr<client::StreamState> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

absl::Status Stream::Send(const Rows& rows) { return state_->Send(rows); }

absl::StatusOr<Array> Stream::Borrow(size_t rows, size_t columns, DataType type, bool on_gpu) {
  return state_->Borrow({rows, columns, type}, on_gpu);
}

absl::Status Stream::Send(const Array& rows, void* cuda_stream) {
  return state_->Send(rows, cuda_stream);
}

absl::StatusOr<Array> Stream::Receive(absl::Duration timeout) { return state_->Receive(timeout); }

size_t Stream::in_flight() const { return state_->in_flight(); }
bool Stream::full() const { return state_->full(); }
bool Stream::shares_host_memory() const { return state_->shares_host_memory(); }

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  if (options.connections < 1) return absl::InvalidArgumentError("connections must be 1 or more");
  KETSTREAM_LET(endpoint, client::Endpoint::Create(address, options));
  KETSTREAM_LET(description, endpoint->Call(&v1::Encoder::Stub::Describe, v1::DescribeRequest()));
  return Client(std::make_shared<client::Session>(endpoint, std::move(description)));
}

ServerDescription Client::description() const {
  const v1::DescribeResponse& response = session_->description();
  ServerDescription description = {.version = response.version()};
  for (const v1::Device& device : response.devices()) {
    description.devices.push_back({device.name(), device.model(), device.uuid()});
  }
  for (const v1::EncodingInfo& each : response.encodings())
    description.encodings.push_back(each.name());
  return description;
}

absl::StatusOr<Stream> Client::OpenStream(const Encoding& encoding,
                                          const StreamOptions& options) const {
  // The client sizes the results, so it can't leave these to the server.
  if (encoding.qubits < 1 || encoding.qubits > 30) {
    return absl::InvalidArgumentError(
        absl::StrCat("qubits must be 1 to 30, not ", encoding.qubits));
  }
  if (options.prefetch < 1) return absl::InvalidArgumentError("prefetch must be 1 or more");
  if (options.gpu && !options.device.empty()) {
    return absl::InvalidArgumentError("set gpu or device, not both: gpu decides the device");
  }
  KETSTREAM_LET(workspace, session_->WorkspaceFor(options));
  return Stream(std::make_unique<client::StreamState>(session_, workspace, encoding, options));
}

absl::StatusOr<Array> Client::Encode(const Rows& rows, const Encoding& encoding,
                                     const StreamOptions& options) const {
  KETSTREAM_LET(stream, OpenStream(encoding, options));
  KETSTREAM_TRY(stream.Send(rows));
  return stream.Receive();
}

absl::StatusOr<GramStream> Client::OpenGram(const Encoding& encoding,
                                            const GramOptions& options) const {
  KETSTREAM_LET(call, client::GramCall::Open(session_, encoding, options));
  return GramStream(std::move(call));
}

absl::StatusOr<Array> Client::Gram(const Rows& rows, const Encoding& encoding,
                                   const GramOptions& options) const {
  KETSTREAM_LET(stream, OpenGram(encoding, options));
  return stream.Matrix(rows);
}

}  // namespace ketstream
