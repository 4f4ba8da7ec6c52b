#include "ketstream/client.h"

#include <unistd.h>

#include <algorithm>

#include "absl/status/status_macros.h"
#include "client/cpp/src/fork.h"
#include "client/cpp/src/gram_call.h"
#include "client/cpp/src/stream_state.h"

namespace ketstream {

Stream::Stream(std::unique_ptr<client::StreamState> state) : state_(std::move(state)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

absl::Status Stream::Send(const Rows& rows) { return state_->Send(rows, {}); }

absl::StatusOr<Array> Stream::Borrow(size_t rows, size_t columns, DataType type, bool on_gpu) {
  if (on_gpu || rows == 0 || columns == 0) return state_->Borrow({rows, columns, type}, on_gpu);
  // Further rows give a small array a page to itself, which HandOut needs.
  const size_t rows_in_page = getpagesize() / SizeOf(type) / columns + 1;
  ABSL_ASSIGN_OR_RETURN(auto array,
                        state_->Borrow({std::max(rows, rows_in_page), columns, type}, false));
  client::HandOut(array);
  return client::Storage::Slice(array, 0, rows);
}

absl::Status Stream::Send(const Array& rows, void* cuda_stream) {
  return state_->Send(rows, cuda_stream);
}

absl::StatusOr<Array> Stream::Receive(absl::Duration timeout) {
  return state_->Receive(absl::Now() + timeout);
}

size_t Stream::in_flight() const { return state_->in_flight(); }
bool Stream::full() const { return state_->full(); }
bool Stream::shares_host_memory() const { return state_->shares_host_memory(); }

absl::StatusOr<Client> Client::Connect(const std::string& address, const ClientOptions& options) {
  if (options.connections < 1) return absl::InvalidArgumentError("connections must be 1 or more");
  ABSL_ASSIGN_OR_RETURN(auto endpoint, client::Endpoint::Create(address, options));
  ABSL_ASSIGN_OR_RETURN(auto description, endpoint->FirstDescription());
  return Client(std::make_shared<client::Session>(endpoint, std::move(description)));
}

ServerDescription Client::description() const {
  const auto kept = session_->description();
  const v1::DescribeResponse& response = *kept;
  ServerDescription description = {.version = response.version()};
  for (const v1::Device& device : response.devices()) {
    description.devices.push_back({device.name(), device.model(), device.uuid()});
  }
  for (const v1::EncodingInfo& each : response.encodings())
    description.encodings.push_back(each.name());
  description.operations.assign(response.operations().begin(), response.operations().end());
  return description;
}

absl::StatusOr<Stream> Client::OpenStream(const Encoding& encoding,
                                          const StreamOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto operation, client::Operation::Of(encoding, options));
  ABSL_ASSIGN_OR_RETURN(auto state, client::StreamState::Open(session_, std::move(operation),
                                                              options, absl::InfiniteFuture()));
  return Stream(std::move(state));
}

absl::StatusOr<GramStream> Client::OpenGram(const Encoding& encoding,
                                            const GramOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto call, client::GramCall::Open(session_, encoding, options, false));
  return GramStream(std::move(call));
}

absl::StatusOr<Array> Client::Gram(const Rows& rows, const Encoding& encoding,
                                   const GramOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto call, client::GramCall::Open(session_, encoding, options, true));
  return call->Matrix(rows);
}

}  // namespace ketstream
