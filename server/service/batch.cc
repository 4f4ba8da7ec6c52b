#include "server/service/batch.h"

#include <format>

#include "absl/time/clock.h"
#include "kernels/error.h"
#include "server/service/wire.h"

namespace ketstream::server {

Batch::Batch(const v1::Batch& header) : id(header.id()), admitted(absl::Now()) {
  first_row = header.first_row();
}

absl::Status Batch::Append(const absl::Cord& chunk) {
  if (chunk.size() > bytes_expected - bytes_received) {
    return Error(Cause::kBadFraming, std::format("its inline rows take {} bytes, but {} were sent",
                                                 bytes_expected, bytes_received + chunk.size()));
  }
  auto* rows = reinterpret_cast<char*>(input.data.get());
  bytes_received += absl::CopyCordToSpan(chunk, {rows + bytes_received, chunk.size()});
  return Inspect();
}

v1::Reply& Batch::AddReply(std::string_view device, v1::EncodeResponse& response) const {
  v1::Reply& reply = *response.add_replies();
  reply.set_batch_id(id);
  reply.set_device(device);
  return reply;
}

v1::Reply& Batch::AddLastReply(std::string_view device, v1::EncodeResponse& response) const {
  v1::Reply& reply = AddReply(device, response);
  if (status.ok()) return reply;
  v1::Error& error = *reply.mutable_error() = ErrorOf(status);
  error.set_message(std::format("batch {}: {}", id, error.message()));
  return reply;
}

}  // namespace ketstream::server
