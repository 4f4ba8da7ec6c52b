#include "client/cpp/src/stream_state.h"

#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/hash/hash.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/call.h"
#include "client/cpp/src/copy.h"
#include "client/cpp/src/doorbell.h"
#include "client/cpp/src/fork.h"
#include "client/cpp/src/outage.h"

namespace ketstream::client {
namespace {

constexpr uint64_t kMaxBytesInFlight = uint64_t{4} << 30U;
// A result of up to this size is copied out of its slot, so that keeping it keeps no region.
constexpr uint64_t kMaxCopiedBytes = uint64_t{64} << 10U;

Workspace* WorkspaceOf(const Array& array) {
  const Storage* storage = Storage::Of(array);
  return storage != nullptr ? storage->workspace.get() : nullptr;
}

// A hash of an array of up to 4 KiB, or of 64 pieces that are spread over a larger one. Reading all
// of a large one would cost as much as the copy that borrowing saves.
size_t FingerprintOf(const Array& rows) {
  constexpr size_t kPieces = 64;
  constexpr size_t kPieceBytes = 64;
  const std::string_view bytes(static_cast<const char*>(rows.data()), rows.bytes());
  if (bytes.size() <= kPieces * kPieceBytes) return absl::HashOf(bytes);
  size_t hash = 0;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    const size_t start = (bytes.size() - kPieceBytes) * piece / (kPieces - 1);
    hash = absl::HashOf(hash, bytes.substr(start, kPieceBytes));
  }
  return hash;
}

Layout LayoutOf(const Array& array) { return {array.rows(), array.columns(), array.type()}; }

void SetRows(const Layout& rows, size_t first_row, v1::Batch& header) {
  header.set_first_row(first_row);
  header.set_rows(rows.rows);
  header.set_columns(rows.columns);
  header.set_input_type(static_cast<v1::DataType>(rows.type));
}

void SetPlace(const Array& array, v1::Place* place) {
  const Slot& slot = Storage::Of(array)->slot;
  place->set_region_id(slot.region_id);
  place->set_offset(slot.offset + (static_cast<std::byte*>(array.data()) - slot.data));
}

}  // namespace

absl::StatusOr<std::unique_ptr<StreamState>> StreamState::Open(std::shared_ptr<Session> session,
                                                               Operation operation,
                                                               const StreamOptions& options,
                                                               absl::Time deadline) {
  if (!operation.name.empty()) {
    ABSL_RETURN_IF_ERROR(session->Require(operation.name, deadline));
  }
  if (options.prefetch < 1) return absl::InvalidArgumentError("prefetch must be 1 or more");
  if (options.gpu && !options.device.empty()) {
    return absl::InvalidArgumentError("set gpu or device, not both: gpu decides the device");
  }
  auto state = absl::WrapUnique(
      new StreamState(std::move(session), std::move(operation), options, deadline));
  if (absl::Status status = state->Attach(); !status.ok() && !IsUnreached(status)) return status;
  return state;
}

StreamState::StreamState(std::shared_ptr<Session> session, Operation operation,
                         StreamOptions options, absl::Time deadline)
    : session_(std::move(session)),
      options_(std::move(options)),
      operation_(std::move(operation)),
      deadline_(deadline) {}

StreamState::~StreamState() {
  std::set<std::shared_ptr<Link>> closing;
  for (const InFlight& entry : in_flight_) {
    if (entry.link != nullptr) closing.insert(entry.link);
  }
  for (const auto& [connection, link] : links_) {
    if (!session_->keeps_calls() || !link->GoIdle()) continue;
    closing.erase(link);
    session_->idle_links().Give(KeyOf(connection), link);
  }
  for (const std::shared_ptr<Link>& link : closing) session_->Close(link);
}

absl::Status StreamState::Attach() {
  if (operation_.is_gram()) return away_ = absl::OkStatus();
  const auto workspace = session_->WorkspaceFor(options_, deadline_);
  workspace_ = workspace.value_or(nullptr);
  shares_host_memory_ = workspace_ != nullptr && session_->wants_host_regions() &&
                        workspace_->descriptor_access().ok();
  return away_ = workspace.status();
}

void StreamState::StartAfresh() {
  links_.clear();
  session_->idle_links().Clear(KeyOf(0).workspace_id);
  workspace_.reset();
  Attach().IgnoreError();  // `away_` has it.
}

absl::StatusOr<Array> StreamState::Borrow(const Layout& layout, bool on_gpu) {
  if (!on_gpu) {
    const Array slot = HostSlot(layout);
    return WorkspaceOf(slot) != nullptr ? slot : Storage::OnHeap(session_->heap(), layout);
  }
  // Nothing else can hold such an array, so this waits for a server that is away.
  for (Backoff backoff(session_->endpoint()->options().retries);;) {
    absl::StatusOr<Array> slot = GpuSlot(layout);
    if (!backoff.PauseToRetry(slot.status(), deadline_)) return slot;
    StartAfresh();
  }
}

absl::StatusOr<Array> StreamState::GpuSlot(const Layout& layout) {
  if (!options_.gpu) return absl::InvalidArgumentError("rows on a GPU need StreamOptions::gpu");
  ABSL_RETURN_IF_ERROR(away_);
  session_->Reap(absl::InfinitePast());
  absl::StatusOr<Array> slot = Storage::InWorkspace(workspace_, layout, true, deadline_);
  // The slots of a stream that has just been dropped may be all that is missing.
  for (bool more = true; more && absl::IsResourceExhausted(slot.status());) {
    more = session_->Reap(session_->endpoint()->Limit(deadline_));
    slot = Storage::InWorkspace(workspace_, layout, true, deadline_);
  }
  const uint64_t held = slot.ok() ? 0 : workspace_->arena(true).taken_bytes();
  if (held == 0 || !absl::IsResourceExhausted(slot.status())) return slot;
  return WithMessage(slot.status(),
                     absl::StrCat(slot.status().message(), ". This client holds ", held,
                                  " bytes of GPU arrays: drop or copy some, or prefetch less"));
}

Array StreamState::HostSlot(const Layout& layout) {
  if (!shares_host_memory_) return {};
  session_->Reap(absl::InfinitePast());
  return Storage::InWorkspace(workspace_, layout, false, deadline_).value_or(Array());
}

absl::StatusOr<Array> StreamState::CopyOf(const Rows& rows) {
  ABSL_ASSIGN_OR_RETURN(auto count, CountRows(rows));
  ABSL_ASSIGN_OR_RETURN(auto copy, Borrow({count, rows.columns, rows.type}, rows.on_gpu));
  if (rows.on_gpu) {
    ABSL_RETURN_IF_ERROR(
        workspace_->gpu()->Copy(copy.data(), rows.data, copy.bytes(), rows.cuda_stream));
  } else {
    ParallelCopy(session_->copiers(), copy.data(), rows.data, copy.bytes());
  }
  return copy;
}

absl::StatusOr<Array> StreamState::Download(const Array& rows) {
  ABSL_ASSIGN_OR_RETURN(auto copy, Borrow(LayoutOf(rows), false));
  ABSL_RETURN_IF_ERROR(workspace_->gpu()->Copy(copy.data(), rows.data(), rows.bytes(), nullptr));
  return copy;
}

absl::StatusOr<Array> StreamState::Upload(const Array& states, const Array& into) {
  const Layout layout = LayoutOf(states);
  ABSL_ASSIGN_OR_RETURN(auto copy, into.on_gpu() ? into : Borrow(layout, true));
  ABSL_RETURN_IF_ERROR(
      WorkspaceOf(copy)->gpu()->Copy(copy.data(), states.data(), copy.bytes(), nullptr));
  return copy;
}

absl::StatusOr<Array> StreamState::Adopt(const Array& rows, void* cuda_stream) {
  const Workspace* owner = WorkspaceOf(rows);
  if (owner == nullptr || (owner == workspace_.get() && !Storage::Of(rows)->is_private))
    return rows;
  return CopyOf({rows.data(), rows.rows() * rows.columns(), rows.columns(), rows.type(),
                 rows.on_gpu(), cuda_stream});
}

absl::Status StreamState::Send(const Rows& rows, const Part& part) {
  ABSL_ASSIGN_OR_RETURN(auto copy, CopyOf(rows));
  return Submit(copy, part);
}

absl::Status StreamState::Send(const Array& rows, void* cuda_stream) {
  ABSL_ASSIGN_OR_RETURN(auto own, Adopt(rows, cuda_stream));
  if (own.on_gpu()) {
    ABSL_RETURN_IF_ERROR(workspace_->gpu()->Copy(nullptr, nullptr, 0, cuda_stream));
  }
  ABSL_RETURN_IF_ERROR(Submit(own, {}));
  if (!own.on_gpu() && own.data() == rows.data())
    in_flight_.back().fingerprint = FingerprintOf(own);
  return absl::OkStatus();
}

absl::Status StreamState::Submit(const Array& rows, const Part& part) {
  // With no batch left to resend, this one has to look for the server.
  if (!away_.ok() && in_flight_.empty()) StartAfresh();
  InFlight entry = {
      .id = sent_, .part = part, .backoff = Backoff(session_->endpoint()->options().retries)};
  // A caller that waits for each batch gains nothing from a second connection.
  ABSL_RETURN_IF_ERROR(Dispatch(entry, rows, in_flight_.empty() ? 0 : sent_));
  ++sent_;
  bytes_in_flight_ += entry.bytes;
  in_flight_.push_back(std::move(entry));
  return absl::OkStatus();
}

absl::Status StreamState::Dispatch(InFlight& entry, const Array& rows, size_t turn) {
  const auto batch = std::make_shared<Pending>();
  batch->circuit = operation_.circuit;
  batch->take_tile = entry.part.take_tile;
  batch->input = rows;
  batch->last = entry.part.last;
  batch->output_layout =
      entry.part.packed ? entry.part.packed->output : operation_.ResultOf(rows.rows());
  ABSL_ASSIGN_OR_RETURN(auto output_bytes,
                        (operation_.is_gram() ? Layout() : batch->output_layout).Bytes());
  const absl::Status placed = away_.ok() ? Place(entry, *batch) : away_;
  const auto link = placed.ok() ? LinkFor(*batch, turn) : placed;
  if (!link.ok() && !IsTransient(link.status())) return link.status();
  entry.bytes = rows.bytes() + output_bytes;
  entry.batch = batch;
  entry.link = link.value_or(nullptr);
  if (link.ok()) {
    SendReference(entry.link, *batch);
    entry.link->Send(batch);
  } else {
    batch->Fail(away_ = link.status(), false);
  }
  return absl::OkStatus();
}

absl::Status StreamState::Place(const InFlight& entry, Pending& batch) {
  const Array& into = entry.part.into;
  if (const Workspace* owner = WorkspaceOf(batch.input);
      batch.input.on_gpu() && owner != workspace_.get() && owner->by_handle()) {
    return absl::FailedPreconditionError("the rows on the GPU went with the server");
  }
  const bool through_host = workspace_ != nullptr && workspace_->goes_through_host();
  ABSL_ASSIGN_OR_RETURN(auto input, through_host&& batch.input.on_gpu()
                                        ? Download(batch.input)
                                        : Adopt(batch.input, nullptr));
  batch.input = input;
  if (through_host) {
    batch.output = HostSlot(batch.output_layout);
  } else if (into.on_gpu()) {
    if (WorkspaceOf(into) != workspace_.get() || Storage::Of(into)->abandoned) {
      return absl::AbortedError("the server has gone");
    }
    batch.output = into;
  } else {
    ABSL_ASSIGN_OR_RETURN(
        auto slot, options_.gpu ? GpuSlot(batch.output_layout) : HostSlot(batch.output_layout));
    batch.output = WorkspaceOf(slot) != nullptr ? slot : into;
  }
  v1::Batch& header = batch.header = operation_.header;
  header.set_id(entry.id);
  SetRows(entry.part.packed ? entry.part.packed->rows : LayoutOf(input), entry.part.first_row,
          header);
  if (WorkspaceOf(input) != nullptr) SetPlace(input, header.mutable_input());
  if (WorkspaceOf(batch.output) != nullptr) SetPlace(batch.output, header.mutable_output());
  return absl::OkStatus();
}

void StreamState::SendReference(const std::shared_ptr<Link>& link, const Pending& query) {
  if (!operation_.reference) return;
  if (reference_link_.lock() != link) {
    reference_ = std::make_shared<Pending>();
    reference_->header = query.header;
    reference_->header.set_role(v1::ROLE_REFERENCE);
    reference_->circuit = query.circuit;
    reference_->input = *operation_.reference;
    SetRows(LayoutOf(reference_->input), 0, reference_->header);
    link->Send(reference_);
  }
  reference_link_ = query.last ? nullptr : link;
}

LinkKey StreamState::KeyOf(int connection) const {
  if (workspace_ != nullptr) return {.workspace_id = workspace_->id(), .connection = connection};
  return {.device = options_.device, .connection = connection, .gram = operation_.is_gram()};
}

absl::StatusOr<std::shared_ptr<Link>> StreamState::LinkFor(const Pending& batch, size_t turn) {
  // A request's other fields take a few bytes of the packet.
  const bool rings = batch.header.has_input() && batch.header.has_output() &&
                     batch.header.ByteSizeLong() + 16 <= workspace_->max_packet_bytes();
  const size_t spread = shares_host_memory_ || was_cut_ || operation_.is_gram()
                            ? 1
                            : session_->endpoint()->options().connections;
  const int connection = rings ? LinkKey::kDoorbell : static_cast<int>(turn % spread);
  // The header's own fields are within the margin of Proxy::Framed.
  const uint64_t bytes = batch.header.has_input() ? 0 : fixed_bytes_ + batch.input.bytes();
  if (const auto found = links_.find(connection); found != links_.end()) {
    if (found->second->IsUp() && found->second->HasRoomFor(bytes)) return found->second;
    links_.erase(found);
  }
  const LinkKey key = KeyOf(connection);
  std::shared_ptr<Link> link = session_->idle_links().Take(key);
  if (link != nullptr && !link->HasRoomFor(bytes)) link = nullptr;
  if (link == nullptr && rings) {
    ABSL_ASSIGN_OR_RETURN(auto socket, workspace_->OpenDoorbell(deadline_));
    link = std::make_shared<Doorbell>(session_->endpoint(), std::move(socket),
                                      workspace_->max_packet_bytes());
  } else if (link == nullptr) {
    // A workspace's call can't move to another replica.
    const absl::Time expiry =
        workspace_ != nullptr ? absl::InfiniteFuture() : session_->CallExpiry();
    link = std::make_shared<Call>(session_->endpoint(), session_->heap(), key, expiry);
  }
  return links_[connection] = link;
}

absl::Status StreamState::AwaitOldest(absl::Time deadline) {
  const absl::Cleanup restore = [this, own = deadline_] { deadline_ = own; };
  deadline_ = std::min(deadline_, deadline);
  const InFlight& oldest = in_flight_.front();
  while (oldest.link == nullptr || oldest.link->Wait(*oldest.batch, deadline)) {
    const Pending& batch = *oldest.batch;
    // A call that this very deadline cut short says nothing about the server.
    if (IsUnreached(batch.status) && absl::Now() >= deadline) break;
    if (!batch.unheard && !oldest.backoff.Allows(batch.status)) return absl::OkStatus();
    if (!batch.unheard && !oldest.deferred) {
      oldest.backoff.Pause(batch.status, deadline);
      if (ErrorInfoOf(batch.status).cause.empty() && !AwaitLink(*session_->endpoint(), deadline)) {
        // Or each of them would wait as long again.
        for (InFlight& entry : in_flight_) entry.backoff.GiveUp();
        return absl::OkStatus();
      }
    }
    if (absl::Now() >= deadline) break;
    Resend();
  }
  return absl::DeadlineExceededError(absl::StrCat(session_->endpoint()->address(), ": batch ",
                                                  oldest.id, " had no reply in time"));
}

void StreamState::Resend() {
  const InFlight& oldest = in_flight_.front();
  if (!oldest.deferred) StartAfresh();
  const bool one_at_a_time = IsOverload(oldest.batch->status);
  was_cut_ |= one_at_a_time;
  for (InFlight& entry : in_flight_) {
    const std::shared_ptr<Pending> failed = entry.batch;
    if (!failed->done || !(failed->unheard || entry.backoff.Allows(failed->status))) continue;
    entry.deferred = one_at_a_time && &entry != &oldest;
    if (entry.deferred) continue;
    if (!std::exchange(failed->unheard, false)) entry.backoff.Count(failed->status);
    if (absl::Status status = Dispatch(entry, failed->input, entry.id); !status.ok()) {
      failed->status = std::move(status);
    }
  }
}

absl::StatusOr<Array> StreamState::Receive(absl::Time deadline) {
  if (in_flight_.empty()) return absl::FailedPreconditionError("no batch is in flight");
  ABSL_RETURN_IF_ERROR(AwaitOldest(deadline));
  const InFlight oldest = std::move(in_flight_.front());
  in_flight_.pop_front();
  bytes_in_flight_ -= oldest.bytes;
  width_ = oldest.backoff.met_overload() ? 1 : width_ + 0.05;
  Array states = std::move(oldest.batch->output);
  if (oldest.fingerprint && *oldest.fingerprint != FingerprintOf(oldest.batch->input)) {
    return WithCause(
        absl::StatusCode::kFailedPrecondition, "rows_changed",
        absl::StrCat("batch ", oldest.id,
                     ": its borrowed array was changed before the batch was received. "
                     "Borrow an array for each batch, or send Rows, which are copied"));
  }
  if (reference_ != nullptr && reference_->done && !reference_->status.ok() &&
      reference_->status != oldest.batch->status) {
    reference_link_.reset();
    return WithMessage(reference_->status, absl::StrCat("against: ", reference_->status.message()));
  }
  ABSL_RETURN_IF_ERROR(oldest.batch->status);
  if (options_.gpu && !states.on_gpu()) return Upload(states, oldest.part.into);
  Workspace* workspace = WorkspaceOf(states);
  if (states.on_gpu() || workspace == nullptr) return states;

  // A caller that keeps its results would otherwise use up the regions, and slow every later batch.
  const uint64_t allowance = session_->endpoint()->options().shared_host_bytes / 2;
  const bool has_place = Storage::Of(oldest.part.into) != nullptr;
  if (!has_place && states.bytes() > kMaxCopiedBytes &&
      workspace->arena(false).taken_bytes() <= allowance + bytes_in_flight_) {
    HandOut(states);
    return states;
  }
  ABSL_ASSIGN_OR_RETURN(auto copy,
                        has_place ? oldest.part.into
                                  : Storage::OnHeap(session_->heap(), oldest.batch->output_layout));
  ParallelCopy(session_->copiers(), copy.data(), states.data(), states.bytes());
  return copy;
}

bool StreamState::full() const {
  return std::ssize(in_flight_) >= options_.prefetch || bytes_in_flight_ >= kMaxBytesInFlight ||
         throttled();
}

}  // namespace ketstream::client
