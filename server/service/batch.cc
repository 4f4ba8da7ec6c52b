#include "server/service/batch.h"

#include <format>

#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "kernels/error.h"
#include "server/service/wire.h"

namespace ketstream::server {

Batch::Batch(const v1::Batch& header, const Engine& engine, const Workspace* workspace,
             const kernels::PlanLimits& limits)
    : id(header.id()), admitted(absl::Now()) {
  first_row = header.first_row();
  status = Prepare(header, engine, workspace, limits);
}

absl::Status Batch::Prepare(const v1::Batch& header, const Engine& engine,
                            const Workspace* workspace, const kernels::PlanLimits& limits) {
  KETSTREAM_LET(checked, PlanOf(header, limits));
  plan = checked;
  const auto find = [&](const v1::Place& place, uint64_t bytes, Buffer& buffer) {
    if (workspace == nullptr) {
      return Error(Cause::kBadPlace, "it names a region, but the stream's route has no workspace");
    }
    absl::StatusOr<Buffer> found = workspace->Resolve(place, bytes);
    if (found.ok()) buffer = *found;
    return found.status();
  };
  if (header.has_input()) KETSTREAM_TRY(find(header.input(), plan.shape.input_bytes(), input));
  if (header.has_output()) KETSTREAM_TRY(find(header.output(), plan.shape.output_bytes(), output));
  KETSTREAM_LET(bytes, engine.Need(*this));
  need = bytes;
  bytes_expected = header.has_input() ? 0 : plan.shape.input_bytes();
  bytes_to_send = header.has_output() ? 0 : plan.shape.output_bytes();
  return absl::OkStatus();
}

absl::Status Batch::Append(const absl::Cord& chunk) {
  if (chunk.size() > bytes_expected - bytes_received) {
    return Error(Cause::kBadFraming, std::format("its inline rows take {} bytes, but {} were sent",
                                                 bytes_expected, bytes_received + chunk.size()));
  }
  auto* rows = reinterpret_cast<char*>(input.data.get());
  bytes_received += absl::CopyCordToSpan(chunk, {rows + bytes_received, chunk.size()});
  return absl::OkStatus();
}

absl::Cord Batch::NextChunk() {
  const std::string_view chunk(reinterpret_cast<const char*>(output.data.get()) + bytes_sent,
                               std::min(kChunkBytes, bytes_to_send - bytes_sent));
  bytes_sent += chunk.size();
  // gRPC may hold the bytes beyond the write's completion, so the cord owns them too.
  return absl::MakeCordFromExternal(chunk, [owner = output.data] {});
}

}  // namespace ketstream::server
