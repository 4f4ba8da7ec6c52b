#include "server/service/batch_stream.h"

#include <spdlog/spdlog.h>

#include <format>

#include "common/status_macros.h"
#include "server/service/encode_batch.h"

namespace ketstream::server {

BatchStream::BatchStream(const StreamContext& context, Transport& transport, Caller caller,
                         Quota::Share share)
    : context_(context),
      transport_(transport),
      caller_(std::move(caller)),
      share_(std::move(share)) {}

BatchStream::~BatchStream() {
  if (engine_ == nullptr) return;
  engine_->memory().Cancel(ticket_);
  context_.metrics.AddStreams(*engine_, -1);
}

void BatchStream::OnRead(bool ok) {
  at_end_ = !ok;
  next_header_ = 0;
  if (!ok) request_.Clear();
  {
    const absl::MutexLock lock(mutex_);
    input_ = Input::kReady;
  }
  Advance();
}

void BatchStream::OnBadRead(absl::Status status) {
  {
    const absl::MutexLock lock(mutex_);
    if (!ended_) status_.Update(std::move(status));
  }
  OnRead(false);
}

void BatchStream::OnWrite(bool ok) {
  response_.Clear();
  {
    const absl::MutexLock lock(mutex_);
    writing_ = false;
    if (!ok) OnClientGone();
  }
  Advance();
}

void BatchStream::OnCancel() {
  {
    const absl::MutexLock lock(mutex_);
    OnClientGone();
  }
  Advance();
}

void BatchStream::Drain() {
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
  }
  Advance();
}

void BatchStream::EndIfStalled() {
  {
    const absl::MutexLock lock(mutex_);
    const absl::Time limit = context_.now() - context_.limits.stall_timeout;
    const bool unread = writing_ && write_since_ < limit;
    const bool unsent = input_ == Input::kReading && mid_batch_ && read_since_ < limit;
    const absl::Duration kept = context_.limits.reference_timeout;
    const bool idle =
        reference_.rows != nullptr && replies_.empty() && write_since_ < context_.now() - kept;
    if (stopped_ || ended_ || !(unread || unsent || idle)) return;
    const std::string reason =
        unread || unsent ? std::format("the client {} for {} (--stall_timeout)",
                                       unread ? "read nothing" : "left a batch unfinished",
                                       absl::FormatDuration(context_.limits.stall_timeout))
                         : std::format("the client sent no query for {} (--reference_timeout)",
                                       absl::FormatDuration(kept));
    Stop(Error(Cause::kStalled, reason));
    spdlog::warn("ending a stream: {}", reason);
  }
  Advance();
}

void BatchStream::Finished(Job& job) {
  auto& batch = static_cast<Batch&>(job);
  batch.Count(*engine_, context_.metrics);
  const absl::MutexLock lock(mutex_);
  batch.Finish();
  Resume(batch);
}

void BatchStream::Resume(Batch& batch) {
  if (batch.Resume()) engine_->Submit({batch.shared_from_this(), shared_from_this()});
}

void BatchStream::Stop(absl::Status reason) {
  if (stopped_ || ended_) return;
  stopped_ = true;
  status_ = std::move(reason);
  replies_.Clear();
  reference_ = {};
}

void BatchStream::OnClientGone() {
  // A client that has all of its replies has lost nothing by leaving.
  Stop(replies_.empty() ? status_ : Error(Cause::kCancelled, "the client has gone"));
}

bool BatchStream::GoIdle() {
  Quota::Share share = context_.admission.GoIdle();
  if (share == nullptr) return false;
  share_ = std::move(share);
  idle_ = true;
  discarding_ = false;
  ticket_ = 0;
  reference_ = {};
  workspace_.reset();
  context_.metrics.AddStreams(*std::exchange(engine_, nullptr), -1);
  return true;
}

bool BatchStream::HasRoom() const {
  if (!replies_.empty() && replies_.back().is_reference) return false;
  return replies_.size() < context_.limits.stream_batches &&
         replies_.bytes() < context_.limits.stream_bytes;
}

void BatchStream::Advance() {
  // Ending the call may drop the transport's own reference.
  const std::shared_ptr<BatchStream> self = shared_from_this();
  absl::ReleasableMutexLock lock(mutex_);
  for (Step step = NextStep(); step != Step::kNone; step = NextStep()) {
    if (step == Step::kEnd) {
      const absl::Status status = status_;
      lock.Release();
      transport_.End(status);
      return;
    }
    ++running_;
    mutex_.unlock();
    if (step == Step::kRead) transport_.Read(request_);
    if (step == Step::kTake) Take();
    const bool written = step == Step::kWrite && transport_.Write(response_);
    if (written) response_.Clear();
    if (step == Step::kAbort) transport_.Abort();
    mutex_.lock();
    if (written) writing_ = false;
    --running_;
  }
}

BatchStream::Step BatchStream::NextStep() {
  if (ended_) return Step::kNone;
  if (stopped_ && writing_) return std::exchange(aborted_, true) ? Step::kNone : Step::kAbort;

  if (input_ == Input::kThenIdle && replies_.empty() && running_ == 0) {
    input_ = !stopped_ && GoIdle() ? Input::kWanted : Input::kClosed;
  }
  const bool open = input_ != Input::kClosed && input_ != Input::kThenIdle;
  const bool takes_input = !stopped_ && open && (!draining_ || mid_batch_);
  if (takes_input && (input_ == Input::kReady || (input_ == Input::kNoRoom && HasRoom()))) {
    input_ = Input::kTaking;
    return Step::kTake;
  }
  if (takes_input && input_ == Input::kWanted) {
    input_ = Input::kReading;
    read_since_ = context_.now();
    return Step::kRead;
  }
  if (!writing_ && replies_.HasResponse()) {
    replies_.TakeResponse(*engine_, context_.metrics, response_);
    if (!replies_.empty()) Resume(replies_.front());
    writing_ = true;
    write_since_ = context_.now();
    return Step::kWrite;
  }
  if (takes_input || writing_ || running_ > 0 || !replies_.empty()) return Step::kNone;
  if (status_.ok() && open && !idle_ && !stopped_) status_ = ShuttingDown();
  ended_ = true;
  return Step::kEnd;
}

void BatchStream::Take() {
  if (at_end_) {
    CloseCurrent();
    return EndTake(Input::kClosed);
  }
  if (engine_ == nullptr) {
    absl::Status status = Wake();
    if (status.ok()) status = Route();
    if (!status.ok()) return EndTake(Input::kClosed, status);
  }
  while (next_header_ < request_.batches_size()) {
    CloseCurrent();
    if (!Admit(request_.batches(next_header_))) return;
  }
  const absl::Status status = TakeData();
  request_.clear_data();
  if (!status.ok()) return EndTake(Input::kClosed, status);
  if (request_.then_idle()) CloseCurrent();
  EndTake(request_.then_idle() ? Input::kThenIdle : Input::kWanted);
}

absl::Status BatchStream::Wake() {
  const absl::MutexLock lock(mutex_);
  if (!idle_) return absl::OkStatus();
  KETSTREAM_LET(share, context_.admission.StartStream(caller_));
  share_ = std::move(share);
  idle_ = false;
  return absl::OkStatus();
}

absl::Status BatchStream::Route() {
  const v1::Route& route = request_.route();
  if (route.workspace_id().empty()) {
    KETSTREAM_LET(engine, context_.fleet.Choose(route.device()));
    engine_ = engine;
  } else {
    if (!route.device().empty()) {
      return Error(Cause::kBadFraming, "a route names a device or a workspace, not both");
    }
    KETSTREAM_LET(workspace, context_.workspaces.Find(route.workspace_id()));
    workspace_ = workspace;
    engine_ = workspace->engine();
  }
  context_.metrics.AddStreams(*engine_, 1);
  return absl::OkStatus();
}

bool BatchStream::Admit(const v1::Batch& header) {
  std::shared_ptr<Batch> batch;
  if (caller_.purpose == kernels::Purpose::kStates) {
    batch = std::make_shared<EncodeBatch>(header, *engine_, workspace_.get(), context_.limits.plan);
  }
  const absl::MutexLock lock(mutex_);
  mid_batch_ = false;
  if (stopped_ || draining_ || !HasRoom()) {
    input_ = Input::kNoRoom;
    return false;
  }
  // This one depends on the reference, so it can't be made any sooner.
  if (!batch)
    batch = std::make_shared<GramBatch>(header, *engine_, context_.limits.plan, reference_);
  ++next_header_;
  replies_.Push(batch);
  discarding_ = batch->settled = !batch->status.ok();
  if (discarding_) return true;

  current_ = std::move(batch);
  mid_batch_ = true;
  MemoryPool& memory = engine_->memory();
  const auto use = current_->is_reference ? MemoryPool::Use::kReference : MemoryPool::Use::kBatch;
  if (std::optional<MemoryPool::Lease> lease = memory.TryReserve(current_->need, use)) {
    current_->Attach(*std::move(lease));
    return true;
  }
  ticket_ = memory.Reserve(
      current_->need,
      [stream = weak_from_this()](absl::StatusOr<MemoryPool::Lease> lease) {
        if (const auto self = stream.lock()) self->OnLease(std::move(lease));
      },
      use);
  return false;
}

void BatchStream::OnLease(absl::StatusOr<MemoryPool::Lease> lease) {
  if (lease.ok()) {
    current_->Attach(*std::move(lease));
  } else {
    FailCurrent(lease.status());
  }
  EndTake(Input::kReady);
  Advance();
}

absl::Status BatchStream::TakeData() {
  if (current_ == nullptr) {
    if (discarding_ || request_.data().empty()) return absl::OkStatus();
    return Error(Cause::kBadFraming,
                 std::format("{} bytes of data belong to no batch", request_.data().size()));
  }
  if (absl::Status status = current_->Append(request_.data()); !status.ok()) {
    FailCurrent(std::move(status));
  } else if (current_->bytes_received == current_->bytes_expected) {
    CloseCurrent();
  }
  return absl::OkStatus();
}

void BatchStream::CloseCurrent() {
  if (current_ == nullptr) return;
  if (current_->bytes_received < current_->bytes_expected) {
    return FailCurrent(Error(Cause::kBadFraming,
                             std::format("its inline rows take {} bytes, but only {} were sent",
                                         current_->bytes_expected, current_->bytes_received)));
  }
  engine_->Submit({std::move(current_), shared_from_this()});
}

void BatchStream::FailCurrent(absl::Status status) {
  const std::shared_ptr<Batch> batch = std::move(current_);
  discarding_ = true;
  const absl::MutexLock lock(mutex_);
  batch->status = std::move(status);
  batch->settled = true;
}

void BatchStream::EndTake(Input next, absl::Status status) {
  const absl::MutexLock lock(mutex_);
  input_ = next;
  mid_batch_ = current_ != nullptr;
  status_.Update(std::move(status));
}

}  // namespace ketstream::server
