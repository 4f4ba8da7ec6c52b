#include "client/cpp/src/call.h"

#include "absl/status/status_macros.h"
#include "client/cpp/src/headers.h"
#include "common/spin.h"

namespace ketstream::client {
namespace {

constexpr size_t kMaxDirectBytes = size_t{16} << 10U;
// On gRPC only a reply frees a slot, and a cancelled batch's slot costs a new region. So when a
// call is closed, batches with slots get this long to finish.
constexpr absl::Duration kGrace = absl::Milliseconds(100);

size_t InlineBytes(const Pending& batch) {
  return batch.header.has_input() ? 0 : batch.input.bytes();
}

}  // namespace

Call::Call(std::shared_ptr<const Endpoint> endpoint, std::shared_ptr<Heap> heap, LinkKey key,
           absl::Time expiry)
    : endpoint_(std::move(endpoint)),
      heap_(std::move(heap)),
      key_(std::move(key)),
      expiry_(std::min(expiry, started_ + proxy_.open_time())) {
  // Or starting the call would wait for the connection.
  context_.set_initial_metadata_corked(true);
  // Gram's messages have the same fields as Encode's, so this starts either as a stub would.
  const grpc::internal::RpcMethod method(
      key_.gram ? "/ketstream.v1.Encoder/Gram" : "/ketstream.v1.Encoder/Encode",
      grpc::internal::RpcMethod::BIDI_STREAMING);
  call_.reset(
      grpc::internal::ClientReaderWriterFactory<v1::EncodeRequest, v1::EncodeResponse>::Create(
          endpoint_->channel(key_.connection).get(), method, endpoint_->Authorised(context_)));
  writer_ = std::jthread(&Call::WriteLoop, this);
  reader_ = std::jthread(&Call::ReadLoop, this);
}

Call::~Call() {
  absl::ReleasableMutexLock lock(mutex_);
  closing_ = true;
  // The server ends the call as soon as it sees the half-close.
  const auto ended = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return end_.has_value(); };
  if (unanswered_.empty() &&
      mutex_.AwaitWithTimeout(absl::Condition(&ended), absl::Milliseconds(100)))
    return;
  lock.Release();
  context_.TryCancel();
}

void Call::Send(const std::shared_ptr<Pending>& batch) {
  {
    const absl::MutexLock lock(mutex_);
    // A small batch with none ahead of it goes sooner than the writer would wake. The server has
    // read all before it, so the socket takes it at once.
    const uint64_t circuit = batch->circuit != nullptr ? batch->circuit->serial : 0;
    const bool defines = std::exchange(last_circuit_, circuit) != circuit && circuit != 0;
    const uint64_t bytes = InlineBytes(*batch) + batch->header.ByteSizeLong();
    sent_bytes_ += Proxy::Framed(bytes + (defines ? batch->circuit->serialized.size() : 0));
    const bool direct = connected_ && !defines && unanswered_.empty() && unsent_.empty() &&
                        !writing_ && bytes <= kMaxDirectBytes;
    unanswered_.push_back(batch);
    idle_ = batch->last;
    if (end_) return FailUnanswered();
    if (!direct) return unsent_.push_back(batch);
  }
  Write({&batch, 1});
}

bool Call::Wait(const Pending& batch, absl::Time deadline) {
  const auto done = [&] { return batch.done.load(); };
  if (!key_.gram && SpinUntil(done, std::chrono::microseconds(400))) return true;
  const auto has_news = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return done() || !tiles_.empty();
  };
  // Tiles that keep coming must not hide the deadline.
  do {
    absl::ReleasableMutexLock lock(mutex_);
    if (!mutex_.AwaitWithDeadline(absl::Condition(&has_news), deadline)) return false;
    if (tiles_.empty()) return true;
    GramTile tile = std::move(tiles_.front());
    tiles_.pop_front();
    lock.Release();
    if (!batch.take_tile(std::move(tile))) return false;
  } while (absl::Now() < deadline);
  return false;
}

bool Call::IsUp() {
  const absl::MutexLock lock(mutex_);
  return !end_ && absl::Now() < expiry_;
}

bool Call::HasRoomFor(uint64_t bytes) {
  const absl::MutexLock lock(mutex_);
  return sent_bytes_ + Proxy::Framed(bytes) <= proxy_.call_bytes;
}

bool Call::GoIdle() {
  const absl::MutexLock lock(mutex_);
  if (!unanswered_.empty() || !tiles_.empty() || end_) return false;
  if (!std::exchange(idle_, true)) unsent_.push_back(nullptr);
  return kept_ = true;
}

bool Call::Close(absl::Time deadline) {
  const auto unused = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::ranges::none_of(unanswered_,
                                [](const auto& each) { return each->header.has_output(); });
  };
  {
    const absl::MutexLock lock(mutex_);
    if (!std::exchange(closing_, true)) cancel_at_ = absl::Now() + kGrace;
    if (mutex_.AwaitWithDeadline(absl::Condition(&unused), std::min(deadline, cancel_at_)))
      return true;
    if (absl::Now() < cancel_at_) return false;
  }
  context_.TryCancel();
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithDeadline(absl::Condition(&unused), deadline);
}

void Call::WriteLoop() {
  const auto has_work = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return !unsent_.empty() || closing_;
  };
  while (true) {
    std::vector<std::shared_ptr<Pending>> batches;
    {
      const absl::MutexLock lock(mutex_);
      writing_ = false;
      // A batch that has only just found the call up still gets through. One that comes later is
      // sent again on another call.
      mutex_.AwaitWithDeadline(absl::Condition(&has_work),
                               started_ + proxy_.open_time() + absl::Seconds(2));
      batches.swap(unsent_);
      writing_ = true;
    }
    if (batches.empty()) break;
    Write(batches);
  }
  const absl::MutexLock lock(write_mutex_);
  if (std::exchange(writable_, false)) call_->WritesDone();
}

void Call::Write(std::span<const std::shared_ptr<Pending>> batches) {
  const absl::MutexLock lock(write_mutex_);
  size_t header_bytes = 0;
  const auto flush = [&](bool then_idle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(write_mutex_) {
    if (std::exchange(needs_route_, then_idle)) {
      request_.mutable_route()->set_workspace_id(key_.workspace_id);
      request_.mutable_route()->set_device(key_.device);
      request_.mutable_route()->set_heartbeats(true);
    }
    request_.set_then_idle(then_idle);
    // After a failure, the reader learns why.
    writable_ = writable_ && call_->Write(request_);
    request_.Clear();
    header_bytes = 0;
  };
  for (const std::shared_ptr<Pending>& batch : batches) {
    if (batch == nullptr) {
      flush(true);
      continue;
    }
    // The analysis can't see that Complete calls this under the lock.
    const auto define = [&](v1::Definition piece) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      *request_.mutable_definition() = std::move(piece);
      flush(false);
      return true;
    };
    circuits_.Complete(batch->circuit.get(), define);
    const size_t own_bytes = batch->header.ByteSizeLong();
    if (own_bytes > kMaxHeaderBytes && header_bytes > 0) flush(false);
    *request_.add_batches() = batch->header;
    header_bytes += own_bytes;
    std::string_view rest(static_cast<const char*>(batch->input.data()), InlineBytes(*batch));
    if (own_bytes > kMaxHeaderBytes && !rest.empty()) flush(false);
    // A batch that is done by now has been refused.
    while (!rest.empty() && !batch->done) {
      const std::string_view chunk = rest.substr(0, kChunkBytes);
      rest.remove_prefix(chunk.size());
      request_.set_data(absl::MakeCordFromExternal(chunk, [owner = batch->input] {}));
      if (!rest.empty() || !batch->last) flush(false);
    }
    if (batch->last || header_bytes > kMaxHeaderBytes) flush(batch->last);
  }
  if (header_bytes > 0) flush(false);
}

void Call::ReadLoop() {
  v1::EncodeResponse response;
  absl::Status status;
  while (call_->Read(&response)) {
    if (status.ok()) status = Take(response);
    if (!status.ok()) context_.TryCancel();
  }
  {
    const absl::MutexLock lock(write_mutex_);
    writable_ = false;
    status.Update(InContext(endpoint_->Outcome(call_->Finish(), context_)));
  }
  const absl::MutexLock lock(mutex_);
  end_ = proxy_.Explain(status, sent_bytes_, absl::Now() - started_);
  FailUnanswered();
}

void Call::FailUnanswered() {
  const absl::Status end = end_.value_or(absl::OkStatus());
  for (const auto& batch : std::exchange(unanswered_, {})) {
    batch->unheard = kept_ && IsRefusal(end);
    batch->Fail(end.ok() ? StreamEnded() : end, !batch->unheard);
  }
}

absl::Status Call::InContext(const absl::Status& status) const {
  return key_.workspace_id.empty() ? status : InWorkspace(status);
}

absl::Status Call::Take(const v1::EncodeResponse& response) {
  for (const v1::Reply& reply : response.replies()) {
    ABSL_RETURN_IF_ERROR(Start(reply));
    if (expected_ == 0) Settle();
  }
  const absl::Cord& data = response.data();
  if (data.empty()) return absl::OkStatus();
  if (arriving_ == nullptr || data.size() > expected_ - received_) return Garbled();
  if (arriving_->status.ok()) {
    const Array& array = tile_ ? tile_->entries : arriving_->output;
    std::ignore =
        absl::CopyCordToSpan(data, {static_cast<char*>(array.data()) + received_, data.size()});
  }
  received_ += data.size();
  if (received_ == expected_) Settle();
  return absl::OkStatus();
}

absl::Status Call::Start(const v1::Reply& reply) {
  {
    const absl::MutexLock lock(mutex_);
    if (arriving_ != nullptr || unanswered_.empty()) return Garbled();
    arriving_ = unanswered_.front().get();
    connected_ = true;
    kept_ = false;
  }
  if (reply.batch_id() != arriving_->header.id()) return Garbled();
  expected_ = reply.inline_bytes();
  received_ = 0;
  if (reply.has_tile()) return StartTile(reply.tile());
  if (reply.has_error()) {
    arriving_->status = InContext(StatusOf(reply.error()));
  } else if (!arriving_->header.has_output() && !key_.gram) {
    const absl::StatusOr<Array> output = Storage::Of(arriving_->output) != nullptr
                                             ? arriving_->output
                                             : Storage::OnHeap(heap_, arriving_->output_layout);
    arriving_->status = output.status();
    if (output.ok()) arriving_->output = *output;
    if (output.ok() && output->bytes() != expected_) return Garbled();
  } else if (expected_ > 0) {
    return Garbled();
  }
  return absl::OkStatus();
}

absl::Status Call::StartTile(const v1::Tile& place) {
  const auto [rows, columns, type] = arriving_->output_layout;
  if (!arriving_->take_tile || place.rows() > rows || place.row() > rows - place.rows() ||
      place.columns() > columns || place.column() > columns - place.columns()) {
    return Garbled();
  }
  ABSL_ASSIGN_OR_RETURN(auto entries,
                        Storage::OnHeap(heap_, {place.rows(), place.columns(), type}));
  tile_ = {arriving_->header.first_row() + place.row(), place.column(), entries,
           arriving_->header.role() == v1::ROLE_SYMMETRIC && place.row() != place.column()};
  return entries.bytes() == expected_ ? absl::OkStatus() : Garbled();
}

void Call::Settle() {
  const absl::MutexLock lock(mutex_);
  if (tile_) {
    const auto has_room = [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return tiles_.empty() || closing_;
    };
    mutex_.Await(absl::Condition(&has_room));
    if (!closing_) tiles_.push_back(*tile_);
    tile_.reset();
    arriving_ = nullptr;
    return;
  }
  std::exchange(arriving_, nullptr)->done = true;
  unanswered_.pop_front();
}

}  // namespace ketstream::client
