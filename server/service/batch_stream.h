// One Encode or Gram call, apart from gRPC. It joins the call's state, its framing and its
// batches to a transport and an engine. A call that its client keeps carries one stream after
// another, and is idle between them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "server/service/admission.h"
#include "server/service/batch_maker.h"
#include "server/service/call_state.h"
#include "server/service/framing.h"
#include "server/service/reply_queue.h"
#include "server/service/transport.h"
#include "server/service/workspaces.h"
#include "server/telemetry/metrics.h"

namespace ketstream::server {

struct StreamContext {
  Runtime& runtime;
  Workspaces& workspaces;
  Metrics& metrics;
  const Limits& limits;
  Admission& admission;
  std::function<absl::Time()> now;
  // Runs a task after a delay, which may be zero, on a thread that may copy a client's rows.
  std::function<void(absl::Duration, absl::AnyInvocable<void()>)> later;
  // Null if tracing is off.
  Tracer* tracer = nullptr;
};

// Each event changes the state under the mutex, and then Advance does whatever has become possible,
// outside it. So one thread can take in a request while another sends a response. Thread-safe.
class BatchStream : public WorkListener, public std::enable_shared_from_this<BatchStream> {
 public:
  // `transport` must stay valid until its End is called. `share` is the first stream's.
  BatchStream(const StreamContext& context, Transport& transport, Caller caller,
              Quota::Share share);
  ~BatchStream() override;

  void Start();

  // The transport's events. A read fails when the client has half-closed or is gone.
  void OnRead(bool ok);
  // For a read of something that is no request. The stream answers what came before, and then
  // fails.
  void OnBadRead(absl::Status status);
  void OnWrite(bool ok);
  void OnCancel();

  // Takes no further batch, answers those that it has, and ends as unavailable, or if idle with OK.
  void Drain();

  // Ends the stream if the client has kept it waiting, with memory held, beyond the limit.
  void EndIfStalled();

  // Ends the stream if its token has been removed.
  void EndIfRefused();

  // Sends an empty response if the client has asked for those, and has long been waiting for one.
  void BeatIfSilent();

  // As Drain, to make room for another user's stream. False if the call holds no stream any more.
  bool Yield();
  bool holds_a_stream() const { return holds_a_stream_; }
  const std::string& user_name() const { return caller_.who.user; }

  UserKey user() const override { return user_key_; }
  void PartEnded(Work& work) override;
  void Flush() override;

 private:
  using Action = CallState::Action;
  using Input = CallState::Input;
  // Only a transport's thread takes requests in. The others leave that to `later`.
  enum class Thread : uint8_t { kTransport, kOther };

  // Holds the mutex while an event changes the state, and then advances.
  class ABSL_SCOPED_LOCKABLE Event {
   public:
    Event(BatchStream& stream, Thread thread) ABSL_EXCLUSIVE_LOCK_FUNCTION(stream.mutex_)
        : stream_(stream), thread_(thread) {
      stream.mutex_.lock();
    }
    // NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory throws.
    ~Event() ABSL_UNLOCK_FUNCTION() ABSL_NO_THREAD_SAFETY_ANALYSIS { stream_.Advance(thread_); }

   private:
    BatchStream& stream_;
    Thread thread_;
  };

  void Advance(Thread thread) ABSL_UNLOCK_FUNCTION(mutex_);
  Action NextAction() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // It releases the mutex meanwhile.
  void Perform(Action action, Thread thread) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Stop(absl::Status reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnClientGone() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Lets go of all that the stream holds, unless the server has too many idle calls.
  void GoIdle() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Resume(Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These take in the request. Only the thread that has Action::kTake runs them.
  void Take();
  absl::Status StartStream();
  absl::StatusOr<Route> RouteOf(const v1::Route& route) const;
  // These return whether Take may go on.
  bool TakeDefinition();
  bool Define(std::optional<Definitions::Whole> whole);
  bool Admit(v1::Batch& header);
  void Observe(const v1::Batch& header, Batch& batch);
  void Attach(absl::StatusOr<Grant> grant) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Submit(Framing::Framed framed);
  // Whether the call holds memory for something that has only partly arrived.
  bool IsMidway() const { return framing_.batch() != nullptr || definitions_.is_partial(); }
  void EndTake(Input next, absl::Status status = absl::OkStatus());

  const StreamContext& context_;
  Transport& transport_;
  const Caller caller_;
  const UserKey user_key_;
  // False while the call is idle, and once it is bound to end.
  std::atomic<bool> holds_a_stream_ = true;

  // A stream's first request sets these, under the mutex.
  Fleet::Hold engine_;
  std::unique_ptr<BatchMaker> maker_;

  Framing framing_;
  Definitions definitions_;
  // The latest wait for the compiler, until the next batch's trace takes it.
  std::optional<Interval> compiling_;
  v1::EncodeResponse response_;  // Belongs to the outstanding write.

  absl::Mutex mutex_;
  CallState state_ ABSL_GUARDED_BY(mutex_);
  // Of the streams or, while the call is idle, of the idle calls.
  Quota::Share share_ ABSL_GUARDED_BY(mutex_);
  ReplyQueue replies_ ABSL_GUARDED_BY(mutex_);
  // The latest reference batch's. The maker keeps it unless it fails.
  std::weak_ptr<Work> reference_ ABSL_GUARDED_BY(mutex_);
  // The name of the latest batch's operation, for the log.
  std::string_view operation_ ABSL_GUARDED_BY(mutex_);
  bool wants_heartbeats_ ABSL_GUARDED_BY(mutex_) = false;
  // When the client was first seen to wait since the last response, and whether to send one now.
  absl::Time silent_since_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  bool heartbeat_is_due_ ABSL_GUARDED_BY(mutex_) = false;
  // For a reply that waits for the next one.
  bool timer_is_set_ ABSL_GUARDED_BY(mutex_) = false;
  // The latest batch's, which may be waiting for memory.
  Ticket ticket_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ketstream::server
