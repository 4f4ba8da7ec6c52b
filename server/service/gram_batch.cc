#include "server/service/gram_batch.h"

#include <google/protobuf/util/message_differencer.h>

#include <format>

#include "common/status_macros.h"
#include "kernels/fault.h"
#include "server/service/wire.h"

namespace ketstream::server {

GramBatch::GramBatch(const v1::Batch& header, const Engine& engine,
                     const kernels::PlanLimits& limits, Reference& reference)
    : Batch(header), reference_(reference) {
  is_reference = header.role() == v1::ROLE_REFERENCE;
  if (is_reference) reference = {.batch_id = id, .encoding = header.encoding()};
  gram = &step_;
  status = Prepare(header, engine, limits);
}

absl::Status GramBatch::Prepare(const v1::Batch& header, const Engine& engine,
                                const kernels::PlanLimits& limits) {
  const bool is_query = header.role() == v1::ROLE_QUERY;
  if (!is_reference && !is_query && header.role() != v1::ROLE_SYMMETRIC) {
    return Error(Cause::kBadFraming, "a Gram batch's role is reference, query or symmetric");
  }
  if (header.has_input() || header.has_output()) {
    return Error(Cause::kBadPlace, "a Gram batch's rows and tiles travel inline, not in a region");
  }
  KETSTREAM_LET(checked, PlanOf(header, limits, kernels::Purpose::kGram));
  plan = checked;
  if (is_query) KETSTREAM_TRY(CheckQuery(header.encoding()));
  KETSTREAM_LET(
      work, is_reference ? GramWork::ForReference(plan, engine)
                         : GramWork::ForMatrix(plan, is_query ? reference_.rows : nullptr, engine));
  work_ = std::make_unique<GramWork>(std::move(work));
  need = work_->need();
  bytes_expected = plan.shape.input_bytes();
  return absl::OkStatus();
}

absl::Status GramBatch::CheckQuery(const v1::Encoding& encoding) const {
  if (!reference_.encoding) {
    return Error(Cause::kBadFraming, "it is a query, but the stream has had no reference batch");
  }
  if (reference_.rows == nullptr) {
    return Error(
        Cause::kBadFraming,
        std::format("it is a query, but its reference, batch {}, failed", reference_.batch_id));
  }
  const kernels::Shape& own = plan.shape;
  const kernels::Shape& other = reference_.rows->plan.shape;
  if (!google::protobuf::util::MessageDifferencer::Equals(encoding, *reference_.encoding) ||
      own.output != other.output) {
    return Error(Cause::kBadEncoding,
                 "a query has the same encoding and output type as its reference");
  }
  if (own.columns != other.columns) {
    return Error(Cause::kBadShape,
                 std::format("its rows have {} values, but the reference's have {}", own.columns,
                             other.columns));
  }
  if (IsComplex(own.input) && !IsComplex(other.input)) {
    return Error(Cause::kBadShape,
                 "its rows are complex, so the reference's must be sent as complex too");
  }
  return absl::OkStatus();
}

void GramBatch::Attach(MemoryPool::Lease lease) {
  work_->Attach(std::move(lease));
  input.data = work_->own().rows;
  step_ = work_->Next();
}

absl::Status GramBatch::Inspect() {
  const kernels::Shape& shape = plan.shape;
  const auto whole = static_cast<int64_t>(bytes_received / (SizeOf(shape.input) * shape.columns));
  const std::byte* rows = input.data.get();
  const kernels::Fault fault = CheckRows(plan, rows, std::exchange(rows_checked_, whole), whole);
  if (fault == kernels::kNoFault) return absl::OkStatus();
  return FaultStatus(fault, shape, rows + OffsetOf(fault, shape), first_row);
}

void GramBatch::Count(const Engine& engine, Metrics& metrics) {
  if (!status.ok()) return;
  metrics.CountEntries(engine, plan, step_.tile.size());
  tally_.output_bytes += step_.tile.bytes();
  tally_.queue_time += queue_time;
  tally_.copy_time += copy_time;
  tally_.kernel_time += kernel_time;
  if (work_->done()) metrics.CountEncoded(engine, plan, tally_);
}

void GramBatch::Finish() {
  busy_ = false;
  settled = !status.ok() || work_->done();
  if (!status.ok() || step_.tile.size() == 0) return;
  ReadyTile& tile = ready_.emplace_back();
  tile.place.set_row(step_.row);
  tile.place.set_column(step_.column);
  tile.place.set_rows(step_.tile.rows);
  tile.place.set_columns(step_.tile.columns);
  tile.unsent = {reinterpret_cast<const char*>(step_.result), step_.tile.bytes()};
}

bool GramBatch::Resume() {
  if (busy_ || settled || cancelled || std::ssize(ready_) == work_->slots()) return false;
  step_ = work_->Next();
  busy_ = true;
  return true;
}

bool GramBatch::Respond(std::string_view device, v1::EncodeResponse& response) {
  if (ready_.empty()) {
    AddLastReply(device, response);
    if (is_reference && status.ok()) reference_.rows = std::make_shared<Operand>(work_->own());
    return true;
  }
  ReadyTile& tile = ready_.front();
  if (!std::exchange(tile.announced, true)) {
    v1::Reply& reply = AddReply(device, response);
    *reply.mutable_tile() = tile.place;
    reply.set_inline_bytes(tile.unsent.size());
  }
  // Copied, because gRPC may hold the bytes for long after the slot is needed again.
  response.set_data(absl::Cord(std::string(tile.unsent.substr(0, kChunkBytes))));
  tile.unsent.remove_prefix(response.data().size());
  if (tile.unsent.empty()) ready_.pop_front();
  return false;
}

}  // namespace ketstream::server
