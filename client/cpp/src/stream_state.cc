#include "client/cpp/src/stream_state.h"

#include "absl/strings/str_cat.h"
#include "client/cpp/src/copy.h"
#include "common/status_macros.h"

namespace ketstream::client {
namespace {

constexpr uint64_t kMaxBytesInFlight = uint64_t{4} << 30U;

static_assert(static_cast<int>(DataType::kFloat32) == v1::DATA_TYPE_FLOAT32 &&
              static_cast<int>(DataType::kComplex128) == v1::DATA_TYPE_COMPLEX128);

v1::Encoding MessageOf(const Encoding& encoding) {
  v1::Encoding message;
  message.set_name(encoding.name);
  message.set_qubits(encoding.qubits);
  if (encoding.pad_with) {
    message.mutable_pad_with()->set_real(encoding.pad_with->real());
    message.mutable_pad_with()->set_imag(encoding.pad_with->imag());
  }
  if (encoding.rotation) message.set_rotation(*encoding.rotation);
  if (encoding.reps) message.set_reps(*encoding.reps);
  if (encoding.alpha) message.set_alpha(*encoding.alpha);
  if (!encoding.entanglement) return message;
  v1::Entanglement& entanglement = *message.mutable_entanglement();
  if (const auto* name = std::get_if<std::string>(&*encoding.entanglement)) {
    entanglement.set_name(*name);
    return message;
  }
  for (const auto& [first, second] : std::get<Encoding::Pairs>(*encoding.entanglement)) {
    v1::Pair& pair = *entanglement.add_pairs();
    pair.set_first(first);
    pair.set_second(second);
  }
  return message;
}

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
      calls_(shares_host_memory_ ? 1 : session_->endpoint().connections()) {
  *header_.mutable_encoding() = MessageOf(encoding);
  header_.set_output_type(static_cast<v1::DataType>(options_.output_type));
}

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
  absl::Status status = absl::ResourceExhaustedError(
      absl::StrCat(slot.status().message(), ". This client holds ", held,
                   " bytes of GPU arrays: drop or copy some, or prefetch less"));
  slot.status().ForEachPayload(
      [&](std::string_view key, const absl::Cord& value) { status.SetPayload(key, value); });
  return status;
}

Array StreamState::HostSlot(const Layout& layout) {
  if (!shares_host_memory_) return {};
  return Storage::InWorkspace(workspace_, layout, false).value_or(Array());
}

absl::Status StreamState::Send(const Rows& rows) {
  if (rows.columns == 0 || rows.values % rows.columns != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(rows.values, " values don't make whole rows of ", rows.columns));
  }
  KETSTREAM_LET(copy, Borrow({rows.values / rows.columns, rows.columns, rows.type}, rows.on_gpu));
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
  if (calls_[turn] == nullptr) {
    v1::Route route;
    if (workspace_ != nullptr) {
      route.set_workspace_id(workspace_->id());
    } else {
      route.set_device(options_.device);
    }
    calls_[turn] = std::make_unique<Call>(*session_, turn, route, workspace_.get());
  }
  ++sent_;
  in_flight_.push_back({batch, calls_[turn].get(), rows.bytes() + output_bytes});
  bytes_in_flight_ += in_flight_.back().bytes;
  calls_[turn]->Send(batch);
  return absl::OkStatus();
}

absl::StatusOr<Array> StreamState::Receive(absl::Duration timeout) {
  if (in_flight_.empty()) return absl::FailedPreconditionError("no batch is in flight");
  const InFlight oldest = in_flight_.front();
  if (!oldest.call->Wait(*oldest.batch, timeout)) {
    return absl::DeadlineExceededError(absl::StrCat(
        "batch ", oldest.batch->header.id(), " had no reply in ", absl::FormatDuration(timeout)));
  }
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
