#include "server/service/encode_batch.h"

#include "common/status_macros.h"
#include "server/service/wire.h"

namespace ketstream::server {

EncodeBatch::EncodeBatch(const v1::Batch& header, const Engine& engine, const Workspace* workspace,
                         const kernels::PlanLimits& limits)
    : Batch(header) {
  status = Prepare(header, engine, workspace, limits);
  reply_may_wait = header.reply_may_wait() && header.has_output();
}

absl::Status EncodeBatch::Prepare(const v1::Batch& header, const Engine& engine,
                                  const Workspace* workspace, const kernels::PlanLimits& limits) {
  if (header.role() != v1::ROLE_UNSPECIFIED) {
    return Error(Cause::kBadFraming, "only a Gram call's batches have a role");
  }
  KETSTREAM_LET(checked, PlanOf(header, limits, kernels::Purpose::kStates));
  plan = checked;
  const auto find = [&](const v1::Place& place, uint64_t bytes, uint64_t host_alignment,
                        Buffer& buffer) {
    if (workspace == nullptr) {
      return Error(Cause::kBadPlace, "it names a region, but the stream's route has no workspace");
    }
    absl::StatusOr<Buffer> found = workspace->Resolve(place, bytes, host_alignment);
    if (found.ok()) buffer = *found;
    return found.status();
  };
  const kernels::Shape& shape = plan.shape;
  if (header.has_input()) {
    KETSTREAM_TRY(find(header.input(), shape.input_bytes(), SizeOf(shape.input), input));
  }
  if (header.has_output()) {
    KETSTREAM_TRY(find(header.output(), shape.output_bytes(), kPlaceAlignment, output));
  }
  KETSTREAM_LET(bytes, engine.Need(*this));
  need = bytes;
  bytes_expected = header.has_input() ? 0 : plan.shape.input_bytes();
  bytes_to_send_ = header.has_output() ? 0 : plan.shape.output_bytes();
  return absl::OkStatus();
}

void EncodeBatch::Count(const Engine& engine, Metrics& metrics) {
  if (!status.ok()) return;
  metrics.CountEncoded(engine, plan,
                       {plan.shape.output_bytes(), queue_time, copy_time, kernel_time});
}

bool EncodeBatch::Respond(std::string_view device, v1::EncodeResponse& response) {
  if (!status.ok()) bytes_to_send_ = 0;
  if (bytes_sent_ == 0) AddLastReply(device, response).set_inline_bytes(bytes_to_send_);
  if (bytes_to_send_ == 0) return true;
  const std::string_view chunk(reinterpret_cast<const char*>(output.data.get()) + bytes_sent_,
                               std::min(kChunkBytes, bytes_to_send_ - bytes_sent_));
  bytes_sent_ += chunk.size();
  // gRPC may hold the bytes beyond the write's completion, so the cord owns them too.
  response.set_data(absl::MakeCordFromExternal(chunk, [owner = output.data] {}));
  return bytes_sent_ == bytes_to_send_;
}

}  // namespace ketstream::server
