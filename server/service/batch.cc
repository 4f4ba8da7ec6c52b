#include "server/service/batch.h"

#include <format>

#include "server/service/admission.h"
#include "server/wire/conversions.h"

namespace ketstream::server {

Batch::Batch(const v1::Batch& header, absl::StatusOr<std::shared_ptr<Work>> work)
    : id_(header.id()),
      is_reference_(header.role() == v1::ROLE_REFERENCE),
      reply_may_wait_(header.reply_may_wait() && header.has_output() &&
                      MethodOf(header.role()) == Method::kEncode),
      status_(work.status()),
      settled_(!work.ok()) {
  if (work.ok()) work_ = *std::move(work);
}

void Batch::Fail(absl::Status status) {
  status_ = std::move(status);
  settled_ = true;
  work_.reset();
}

void Batch::EndPart(Output output) {
  if (!work_->status().ok()) return Fail(work_->status());
  if (output.bytes > 0 || output.tile) outputs_.push_back(std::move(output));
  settled_ = work_->done();
  paused_ = !settled_;
}

bool Batch::Resume() {
  if (!paused_ || std::ssize(outputs_) == work_->slots()) return false;
  paused_ = false;
  return true;
}

v1::Reply& Batch::AddReply(std::string_view device, v1::EncodeResponse& response) const {
  v1::Reply& reply = *response.add_replies();
  reply.set_batch_id(id_);
  reply.set_device(device);
  return reply;
}

bool Batch::Respond(std::string_view device, v1::EncodeResponse& response) {
  if (outputs_.empty()) {
    v1::Reply& reply = AddReply(device, response);
    if (status_.ok()) return true;
    v1::Error& error = *reply.mutable_error() = ErrorOf(status_);
    error.set_message(std::format("batch {}: {}", id_, error.message()));
    return true;
  }
  const Output& output = outputs_.front();
  const bool is_tile = output.tile.has_value();
  if (bytes_sent_ == 0) {
    v1::Reply& reply = AddReply(device, response);
    reply.set_inline_bytes(output.bytes);
    if (output.tile) *reply.mutable_tile() = TileOf(*output.tile);
  }
  const std::string_view chunk(reinterpret_cast<const char*>(output.data.get()) + bytes_sent_,
                               std::min(kChunkBytes, output.bytes - bytes_sent_));
  // gRPC may hold the bytes for long after the write. So the cord owns states, and has a copy of a
  // tile, whose slot is needed again.
  response.set_data(is_tile ? absl::Cord(std::string(chunk))
                            : absl::MakeCordFromExternal(chunk, [owner = output.data] {}));
  bytes_sent_ += chunk.size();
  if (bytes_sent_ < output.bytes) return false;
  bytes_sent_ = 0;
  outputs_.erase(outputs_.begin());
  return !is_tile;
}

}  // namespace ketstream::server
