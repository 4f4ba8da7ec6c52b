#include "client/cpp/src/stream_state.h"

#include "absl/strings/str_cat.h"
#include "client/cpp/src/copy.h"
#include "client/cpp/src/headers.h"
#include "common/status_macros.h"

namespace ketstream::client {
namespace {

constexpr uint64_t kMaxBytesInFlight = uint64_t{4} << 30U;

bool InRegion(const Array& array) {
  const Storage* storage = Storage::Of(array);
  return storage != nullptr && storage->workspace != nullptr;
}

void SetPlace(const Array& array, v1::Place* place) {
  const Slot& slot = Storage::Of(array)->slot;
  place->set_region_id(slot.region_id);
  place->set_offset(slot.offset);
}

}  // namespace

StreamState::StreamState(std::shared_ptr<Session> session, std::shared_ptr<Workspace> workspace,
                         const Encoding& encoding, StreamOptions options)
    : session_(std::move(session)),
      workspace_(std::move(workspace)),
      options_(std::move(options)),
      shares_host_memory_(workspace_ != nullptr && session_->wants_host_regions() &&
                          workspace_->descriptor_access().ok()),
      header_(HeaderOf(encoding, options_.output_type)),
      calls_(shares_host_memory_ ? 1 : session_->endpoint().connections()) {}

absl::StatusOr<Array> StreamState::Borrow(const Layout& layout, bool on_gpu) {
  if (on_gpu) return GpuSlot(layout);
  const Array slot = HostSlot(layout);
  return InRegion(slot) ? slot : Storage::OnHeap(session_->heap(), layout);
}

absl::StatusOr<Array> StreamState::GpuSlot(const Layout& layout) {
  if (!options_.gpu) return absl::InvalidArgumentError("rows on a GPU need StreamOptions::gpu");
  absl::StatusOr<Array> slot = Storage::InWorkspace(workspace_, layout, true);
  const uint64_t held = slot.ok() ? 0 : workspace_->arena(true).taken_bytes();
  if (held == 0 || !absl::IsResourceExhausted(slot.status())) return slot;
  return WithMessage(slot.status(),
                     absl::StrCat(slot.status().message(), ". This client holds ", held,
                                  " bytes of GPU arrays: drop or copy some, or prefetch less"));
}

Array StreamState::HostSlot(const Layout& layout) {
  if (!shares_host_memory_) return {};
  return Storage::InWorkspace(workspace_, layout, false).value_or(Array());
}

absl::Status StreamState::Send(const Rows& rows) {
  KETSTREAM_LET(count, CountRows(rows));
  KETSTREAM_LET(copy, Borrow({count, rows.columns, rows.type}, rows.on_gpu));
  if (rows.on_gpu) {
    KETSTREAM_TRY(workspace_->gpu()->Copy(copy.data(), rows.data, copy.bytes(), rows.cuda_stream));
  } else {
    ParallelCopy(session_->copiers(), copy.data(), rows.data, copy.bytes());
  }
  return Submit(copy);
}

absl::Status StreamState::Send(const Array& rows, void* cuda_stream) {
  if (InRegion(rows) && Storage::Of(rows)->workspace != workspace_) {
    return Send(Rows{rows.data(), rows.rows() * rows.columns(), rows.columns(), rows.type(),
                     rows.on_gpu(), cuda_stream});
  }
  if (rows.on_gpu()) KETSTREAM_TRY(workspace_->gpu()->Copy(nullptr, nullptr, 0, cuda_stream));
  return Submit(rows);
}

absl::Status StreamState::Submit(const Array& rows) {
  const auto batch = std::make_shared<Pending>();
  batch->input = rows;
  batch->output_layout = {rows.rows(), size_t{1} << header_.encoding().qubits(),
                          options_.output_type};
  KETSTREAM_LET(output_bytes, batch->output_layout.Bytes());
  KETSTREAM_LET(output,
                options_.gpu ? GpuSlot(batch->output_layout) : HostSlot(batch->output_layout));
  batch->output = output;

  v1::Batch& header = batch->header = header_;
  header.set_id(sent_);
  header.set_rows(rows.rows());
  header.set_columns(rows.columns());
  header.set_input_type(static_cast<v1::DataType>(rows.type()));
  if (InRegion(rows)) SetPlace(rows, header.mutable_input());
  if (InRegion(output)) SetPlace(output, header.mutable_output());

  // A caller that waits for each batch gains nothing from a second connection.
  const size_t turn = in_flight_.empty() ? 0 : sent_ % calls_.size();
  ++sent_;
  in_flight_.push_back({batch, rows.bytes() + output_bytes});
  bytes_in_flight_ += in_flight_.back().bytes;
  Dispatch(in_flight_.back(), turn);
  return absl::OkStatus();
}

void StreamState::Dispatch(InFlight& entry, size_t turn) {
  if (calls_[turn] == nullptr || calls_[turn]->ShouldBeReplaced()) {
    v1::Route route;
    if (workspace_ != nullptr) {
      route.set_workspace_id(workspace_->id());
    } else {
      route.set_device(options_.device);
    }
    calls_[turn] = std::make_shared<Call>(*session_, turn, route, workspace_.get());
  }
  entry.call = calls_[turn];
  entry.call->Send(entry.batch);
}

bool StreamState::MayResend(const InFlight& entry) const {
  // A workspace's batches can't go to another server.
  return workspace_ == nullptr && entry.batch->done &&
         session_->endpoint().MayResend(entry.batch->status, entry.resent);
}

absl::Status StreamState::AwaitOldest(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  const InFlight& oldest = in_flight_.front();
  while (oldest.call->Wait(*oldest.batch, deadline - absl::Now())) {
    if (!MayResend(oldest)) return absl::OkStatus();
    absl::SleepFor(std::min(PauseBeforeResending(oldest.resent), deadline - absl::Now()));
    if (absl::Now() >= deadline) break;
    for (InFlight& entry : in_flight_) {
      if (!MayResend(entry)) continue;
      const std::shared_ptr<Pending> failed =
          std::exchange(entry.batch, std::make_shared<Pending>());
      entry.batch->header = failed->header;
      entry.batch->input = failed->input;
      entry.batch->output_layout = failed->output_layout;
      ++entry.resent;
      Dispatch(entry, failed->header.id() % calls_.size());
    }
  }
  return absl::DeadlineExceededError(absl::StrCat(
      "batch ", oldest.batch->header.id(), " had no reply in ", absl::FormatDuration(timeout)));
}

absl::StatusOr<Array> StreamState::Receive(absl::Duration timeout) {
  if (in_flight_.empty()) return absl::FailedPreconditionError("no batch is in flight");
  KETSTREAM_TRY(AwaitOldest(timeout));
  const InFlight oldest = in_flight_.front();
  in_flight_.pop_front();
  bytes_in_flight_ -= oldest.bytes;
  Array states = std::move(oldest.batch->output);
  KETSTREAM_TRY(oldest.batch->status);

  // A caller that keeps its results would otherwise use up the regions, and slow every later batch.
  const uint64_t allowance = session_->endpoint().options().shared_host_bytes / 2;
  if (states.on_gpu() || !InRegion(states) ||
      workspace_->arena(false).taken_bytes() <= allowance + bytes_in_flight_) {
    return states;
  }
  KETSTREAM_LET(copy, Storage::OnHeap(session_->heap(), oldest.batch->output_layout));
  ParallelCopy(session_->copiers(), copy.data(), states.data(), states.bytes());
  return copy;
}

bool StreamState::full() const {
  return std::ssize(in_flight_) >= options_.prefetch || bytes_in_flight_ >= kMaxBytesInFlight;
}

}  // namespace ketstream::client
