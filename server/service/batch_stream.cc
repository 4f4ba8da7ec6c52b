#include "server/service/batch_stream.h"

#include "absl/hash/hash.h"
#include "absl/status/status_macros.h"
#include "server/service/programs.h"

namespace ketstream::server {

BatchStream::BatchStream(const StreamContext& context, Transport& transport, Caller caller,
                         Quota::Share share)
    : context_(context),
      transport_(transport),
      caller_(std::move(caller)),
      user_key_(absl::HashOf(caller_.who.user)),
      share_(std::move(share)) {}

BatchStream::~BatchStream() {
  if (engine_ != nullptr) context_.metrics.AddStreams(*engine_, -1);
}

void BatchStream::Start() { const Event event(*this, Thread::kTransport); }

void BatchStream::OnRead(bool ok) {
  framing_.StartRequest(!ok);
  const Event event(*this, Thread::kTransport);
  const v1::Definition& piece = framing_.request().definition();
  state_.OnRead(framing_.header() == nullptr && !framing_.has_data() && piece.number() == 0 &&
                piece.data().empty());
}

void BatchStream::OnBadRead(absl::Status status) {
  framing_.StartRequest(true);
  const Event event(*this, Thread::kTransport);
  state_.Fail(std::move(status));
  state_.OnRead(true);
}

void BatchStream::OnWrite(bool ok) {
  response_.Clear();
  const Event event(*this, Thread::kTransport);
  state_.OnWritten();
  if (!ok) OnClientGone();
}

void BatchStream::OnCancel() {
  const Event event(*this, Thread::kOther);
  OnClientGone();
}

void BatchStream::Drain() {
  const Event event(*this, Thread::kOther);
  state_.Drain();
}

void BatchStream::EndIfStalled() {
  const Event event(*this, Thread::kOther);
  const std::optional<std::string> reason =
      state_.Stall(context_.limits, replies_.empty() && !reference_.expired(), context_.now());
  if (reason) Stop(Error(Cause::kStalled, *reason));
}

void BatchStream::EndIfRefused() {
  // An idle call is checked when it starts its next stream.
  absl::Status access = caller_.check_access();
  if (access.ok()) return;
  const Event event(*this, Thread::kOther);
  if (!state_.is_idle()) Stop(std::move(access));
}

void BatchStream::BeatIfSilent() {
  const Event event(*this, Thread::kOther);
  const bool is_awaited = wants_heartbeats_ && (!replies_.empty() || state_.is_taking());
  const absl::Time now = context_.now();
  silent_since_ = is_awaited ? std::min(silent_since_, now) : absl::InfiniteFuture();
  heartbeat_is_due_ = now - silent_since_ >= kHeartbeatPeriod;
}

bool BatchStream::Yield() {
  const Event event(*this, Thread::kOther);
  if (!holds_a_stream_.exchange(false)) return false;
  state_.Fail(Error(Cause::kUnavailable,
                    "the server has its limit of streams (--max_streams), and has given this one's "
                    "place to a user who had fewer"));
  state_.Drain();
  return true;
}

void BatchStream::PartEnded(Work& work) {
  Output output = work.status().ok() ? work.FinishPart() : Output();
  context_.metrics.PartEnded(*engine_, work, output);
  const absl::MutexLock lock(mutex_);
  if (Batch* batch = replies_.Find(work)) {
    batch->EndPart(std::move(output));
    Resume(*batch);
  }
}

void BatchStream::Flush() { const Event event(*this, Thread::kOther); }

void BatchStream::Advance(Thread thread) {
  // Ending the call may drop the transport's own reference.
  const std::shared_ptr<BatchStream> self = shared_from_this();
  Action action = NextAction();
  for (; action != Action::kNone && action != Action::kEnd; action = NextAction()) {
    Perform(action, thread);
  }
  const absl::Status status = state_.status();
  const std::string_view operation = operation_;
  if (action == Action::kEnd) {
    holds_a_stream_ = false;
    // The transport may keep the stream for as long as its client reads nothing.
    maker_.reset();
    definitions_ = {};
    framing_.FailBatch(status);
  }
  mutex_.unlock();
  if (action != Action::kEnd) return;
  if (!status.ok()) LogFailure(caller_.who, operation, status);
  transport_.End(status);
}

CallState::Action BatchStream::NextAction() {
  const absl::Time now = context_.now();
  const absl::Time due = replies_.ResponseTime();
  if (due > now && due < absl::InfiniteFuture() && !std::exchange(timer_is_set_, true)) {
    context_.later(due - now, [stream = weak_from_this()] {
      if (const std::shared_ptr<BatchStream> self = stream.lock()) {
        const Event event(*self, Thread::kTransport);
        self->timer_is_set_ = false;
      }
    });
  }
  const Action action = state_.Next({.empty = replies_.empty(),
                                     .has_room = replies_.HasRoom(context_.limits),
                                     .has_response = due <= now || heartbeat_is_due_},
                                    now);
  if (action == Action::kWrite) {
    silent_since_ = absl::InfiniteFuture();
    heartbeat_is_due_ = false;
    replies_.TakeResponse(*engine_, context_.metrics, caller_.who, now, response_);
    if (!replies_.empty()) Resume(replies_.front());
  }
  return action;
}

void BatchStream::Perform(Action action, Thread thread) {
  if (action == Action::kGoIdle) return GoIdle();
  if (action == Action::kTake && thread != Thread::kTransport) {
    return context_.later(absl::ZeroDuration(), [self = shared_from_this()] {
      self->Take();
      const Event event(*self, Thread::kTransport);
      self->state_.Done();
    });
  }
  mutex_.unlock();
  if (action == Action::kRead) transport_.Read(framing_.request());
  if (action == Action::kTake) Take();
  const bool written = action == Action::kWrite && transport_.Write(response_);
  if (written) response_.Clear();
  if (action == Action::kAbort) transport_.Abort();
  mutex_.lock();
  if (written) state_.OnWritten();
  state_.Done();
}

void BatchStream::Stop(absl::Status reason) {
  wants_heartbeats_ = heartbeat_is_due_ = false;
  if (!state_.Stop(std::move(reason)) || engine_ == nullptr) return;
  replies_.Clear();
  engine_->memory().Cancel(ticket_);
  engine_->Withdraw(*this);
}

void BatchStream::OnClientGone() {
  // A client that has all of its replies has lost nothing by leaving.
  Stop(replies_.empty() ? state_.status() : Error(Cause::kCancelled, "the client has gone"));
}

void BatchStream::GoIdle() {
  Quota::Share share = context_.admission.GoIdle();
  if (share == nullptr) return;
  share_ = std::move(share);
  state_.set_idle(true);
  holds_a_stream_ = false;
  state_.SetInput(Input::kWanted, false);
  framing_ = {};
  definitions_.Sleep();
  maker_.reset();
  context_.metrics.AddStreams(*std::exchange(engine_, nullptr), -1);
}

void BatchStream::Resume(Batch& batch) {
  if (batch.Resume()) engine_->Submit(batch.work(), shared_from_this(), batch.meter);
}

void BatchStream::Take() {
  if (framing_.at_end()) {
    Submit(framing_.EndBatch());
    return EndTake(Input::kClosed);
  }
  if (engine_ == nullptr) {
    if (const absl::Status status = StartStream(); !status.ok())
      return EndTake(Input::kClosed, status);
  }
  if (framing_.request().has_definition() && !TakeDefinition()) return;
  while (v1::Batch* header = framing_.header()) {
    Submit(framing_.EndBatch());
    if (!Define(definitions_.TakeOwn(*header, context_.runtime.programs()))) return;
    // If it was dropped, the client sends it again on another call.
    if (!definitions_.Wake(header->encoding().circuit_number())) return EndTake(Input::kClosed);
    if (!Admit(*header)) return;
  }
  absl::StatusOr<Framing::Framed> framed = framing_.TakeData();
  if (!framed.ok()) return EndTake(Input::kClosed, framed.status());
  Submit(*std::move(framed));
  if (framing_.has_data()) return EndTake(Input::kReady);
  if (!framing_.request().then_idle()) return EndTake(Input::kWanted);
  Submit(framing_.EndBatch());
  EndTake(Input::kThenIdle);
}

absl::Status BatchStream::StartStream() {
  absl::ReleasableMutexLock asking(mutex_);
  const bool is_idle = state_.is_idle();
  asking.Release();
  Quota::Share share;
  if (is_idle) {
    ABSL_ASSIGN_OR_RETURN(share, context_.admission.StartStream(caller_));
  }
  const absl::MutexLock lock(mutex_);
  if (is_idle) {
    share_ = std::move(share);
    state_.set_idle(false);
    holds_a_stream_ = true;
  }
  ABSL_ASSIGN_OR_RETURN(auto route, RouteOf(framing_.request().route()));
  engine_ = route.engine;
  wants_heartbeats_ = framing_.request().route().heartbeats();
  maker_ = std::make_unique<BatchMaker>(caller_, std::move(route), context_.runtime);
  context_.metrics.AddStreams(*engine_, 1);
  return absl::OkStatus();
}

absl::StatusOr<Route> BatchStream::RouteOf(const v1::Route& route) const {
  if (route.workspace_id().empty()) {
    ABSL_ASSIGN_OR_RETURN(auto engine, context_.runtime.fleet().Choose(route.device()));
    return Route{engine};
  }
  if (!route.device().empty()) {
    return Error(Cause::kBadFraming, "a route names a device or a workspace, not both");
  }
  ABSL_ASSIGN_OR_RETURN(auto workspace, context_.workspaces.Use(route.workspace_id(), caller_));
  return Route{workspace->engine(), workspace};
}

bool BatchStream::TakeDefinition() {
  const auto retry = [stream = weak_from_this()] {
    std::shared_ptr<BatchStream> self = stream.lock();
    if (self == nullptr) return;
    const StreamContext& context = self->context_;
    context.later(absl::ZeroDuration(), [self = std::move(self)] {
      const Event event(*self, Thread::kTransport);
      self->state_.SetInput(Input::kReady, self->IsMidway());
    });
  };
  const absl::StatusOr<bool> has_room =
      definitions_.Expect(framing_.request().definition(), context_.runtime.programs(), retry);
  if (has_room.ok() && !*has_room) return false;
  const std::unique_ptr<v1::Definition> piece(framing_.request().release_definition());
  absl::StatusOr<std::optional<Definitions::Whole>> whole =
      has_room.ok() ? definitions_.Take(*piece) : has_room.status();
  if (whole.ok()) return Define(*std::move(whole));
  Submit(framing_.EndBatch());
  EndTake(Input::kClosed, whole.status());
  return false;
}

bool BatchStream::Define(std::optional<Definitions::Whole> whole) {
  if (!whole) return true;
  if (std::shared_ptr<const kernels::Program> known =
          context_.runtime.programs().Find(whole->text->Digest())) {
    definitions_.Set(whole->number, std::move(known));
    return true;
  }
  ProgramCache::Order order = OrderFor(std::move(whole->text));
  order.user = user_key_;
  order.wanted = weak_from_this();
  order.done = [stream = weak_from_this(), number = whole->number,
                start = context_.now()](ProgramCache::Result result) {
    const std::shared_ptr<BatchStream> self = stream.lock();
    if (self == nullptr) return;
    const Event event(*self, Thread::kOther);
    self->definitions_.Set(number, std::move(result));
    self->compiling_ = {start, self->context_.now()};
    self->state_.SetInput(Input::kReady, self->IsMidway());
  };
  context_.runtime.programs().CompileLater(std::move(order));
  return false;
}

bool BatchStream::Admit(v1::Batch& header) {
  {
    const absl::MutexLock lock(mutex_);
    if (!state_.takes_batches() || !replies_.HasRoom(context_.limits)) {
      state_.SetInput(Input::kNoRoom, false);
      return false;
    }
  }
  const std::shared_ptr<Batch> batch = maker_->Make(header, definitions_);
  Observe(header, *batch);
  // Parsed observables can take megabytes, which no budget counts while the batch waits.
  if (!header.observables().empty()) v1::Batch().Swap(&header);
  const absl::MutexLock lock(mutex_);
  if (!state_.takes_batches()) {
    state_.SetInput(Input::kNoRoom, false);
    return false;
  }
  batch->admitted = context_.now();
  operation_ = batch->operation;
  replies_.Push(batch);
  if (batch->is_reference()) reference_ = batch->work();
  framing_.StartBatch(batch->settled() ? nullptr : batch);
  if (batch->settled()) return true;

  state_.SetInput(Input::kTaking, true);
  const Work& work = *batch->work();
  absl::StatusOr<MemoryPool::Answer> answer = engine_->memory().Reserve(
      work.need(), [&] { return work.Purpose(); },
      [stream = weak_from_this()](absl::StatusOr<Grant> grant) {
        const std::shared_ptr<BatchStream> self = stream.lock();
        if (self == nullptr) return;
        const Event event(*self, Thread::kOther);
        self->Attach(std::move(grant));
        self->state_.SetInput(Input::kReady, self->framing_.batch() != nullptr);
      },
      user_key_);
  if (!answer.ok()) {
    Attach(answer.status());
    return true;
  }
  batch->ticket = ticket_ = answer->ticket;
  if (answer->grant) Attach(*std::move(answer->grant));
  return answer->grant.has_value();
}

void BatchStream::Observe(const v1::Batch& header, Batch& batch) {
  const kernels::Operation* operation = OperationOf(header.role());
  if (operation == nullptr) return;
  batch.operation = operation->name;
  if (!batch.settled()) {
    // The metrics outlive every batch, so this pointer owns nothing.
    batch.meter = {std::shared_ptr<void>(),
                   &context_.metrics.MeterOf(*engine_, operation->name, caller_.who.user)};
  }
  if (context_.tracer == nullptr) return;
  batch.trace = context_.tracer->Start(
      {header.traceparent().empty() ? caller_.traceparent : header.traceparent(), operation->name,
       caller_.who, engine_->options().name, header.rows(), std::exchange(compiling_, {}),
       batch.meter});
  if (batch.trace != nullptr) batch.meter = batch.trace;
}

void BatchStream::Attach(absl::StatusOr<Grant> grant) {
  if (framing_.batch() == nullptr) return;  // The call has ended meanwhile.
  if (!grant.ok()) return framing_.FailBatch(grant.status()).batch->Fail(grant.status());
  Batch& batch = *framing_.batch();
  const Bytes size = batch.work()->need().choices[grant->choice];
  replies_.Charge(batch, size.host + size.device);
  batch.work()->Attach(*std::move(grant));
}

void BatchStream::Submit(Framing::Framed framed) {
  if (framed.batch == nullptr) return;
  if (framed.status.ok())
    return engine_->Submit(framed.batch->work(), shared_from_this(), framed.batch->meter);
  const absl::MutexLock lock(mutex_);
  framed.batch->Fail(std::move(framed.status));
}

void BatchStream::EndTake(Input next, absl::Status status) {
  const absl::MutexLock lock(mutex_);
  state_.SetInput(next, IsMidway());
  state_.Fail(std::move(status));
}

}  // namespace ketstream::server
