#include "server/service/framing.h"

#include <algorithm>
#include <format>

#include "common/error.h"
#include "server/service/limits.h"

namespace ketstream::server {

void Framing::StartRequest(bool at_end) {
  at_end_ = at_end;
  next_header_ = 0;
  if (at_end) request_.Clear();
}

v1::Batch* Framing::header() {
  return next_header_ < request_.batches_size() ? request_.mutable_batches(next_header_) : nullptr;
}

void Framing::StartBatch(std::shared_ptr<Batch> batch) {
  ++next_header_;
  discarding_ = batch == nullptr;
  batch_ = std::move(batch);
  received_ = 0;
}

absl::StatusOr<Framing::Framed> Framing::TakeData() {
  absl::Cord data = request_.data();
  request_.clear_data();
  if (batch_ == nullptr) {
    if (discarding_ || data.empty()) return Framed{};
    return Error(Cause::kBadFraming,
                 std::format("{} bytes of data belong to no batch", data.size()));
  }
  Work& work = *batch_->work();
  if (data.size() > work.inline_bytes() - received_) {
    return FailBatch(
        Error(Cause::kBadFraming, std::format("its inline rows take {} bytes, but {} were sent",
                                              work.inline_bytes(), received_ + data.size())));
  }
  if (!data.empty()) {
    const std::span<std::byte> room = work.InlineInput(received_);
    const size_t copied = absl::CopyCordToSpan(
        data, {reinterpret_cast<char*>(room.data()), std::min(room.size(), kChunkBytes)});
    received_ += copied;
    if (absl::Status status = work.Inspect(received_); !status.ok())
      return FailBatch(std::move(status));
    data.RemovePrefix(copied);
    if (!data.empty()) request_.set_data(data);
  }
  return received_ == work.inline_bytes() ? EndBatch() : Framed{};
}

Framing::Framed Framing::EndBatch() {
  if (batch_ == nullptr || received_ == batch_->work()->inline_bytes()) return {std::move(batch_)};
  return FailBatch(
      Error(Cause::kBadFraming, std::format("its inline rows take {} bytes, but only {} were sent",
                                            batch_->work()->inline_bytes(), received_)));
}

Framing::Framed Framing::FailBatch(absl::Status status) {
  discarding_ = true;
  return {std::move(batch_), std::move(status)};
}

}  // namespace ketstream::server
