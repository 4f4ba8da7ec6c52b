// The logic of one Encode or Gram call, apart from gRPC. A call that its client keeps carries one
// stream after another, and is idle between them.
#pragma once

#include <functional>
#include <memory>

#include "server/service/admission.h"
#include "server/service/gram_batch.h"
#include "server/service/reply_queue.h"
#include "server/service/workspaces.h"

namespace ketstream::server {

// A stream's connection to its client. At most one read and one write are outstanding, and either
// may complete before the call that starts it returns. End is the last call, and never comes
// during a write.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual void Read(v1::EncodeRequest& request) = 0;
  // Returns true if the response has gone already. No OnWrite then follows.
  virtual bool Write(const v1::EncodeResponse& response) = 0;
  // Makes an outstanding write fail.
  virtual void Abort() = 0;
  virtual void End(const absl::Status& status) = 0;
};

struct StreamContext {
  Fleet& fleet;
  Workspaces& workspaces;
  Metrics& metrics;
  const Limits& limits;
  Admission& admission;
  std::function<absl::Time()> now;
};

// Each event changes the state under the mutex, and then Advance does whatever has become possible,
// outside it. So one thread can take in a request while another sends a response. Thread-safe.
class BatchStream : public JobListener, public std::enable_shared_from_this<BatchStream> {
 public:
  // `transport` must stay valid until its End is called. `share` is the first stream's.
  BatchStream(const StreamContext& context, Transport& transport, Caller caller,
              Quota::Share share);
  ~BatchStream() override;

  void Start() { Advance(); }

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

  void Finished(Job& job) override;
  void Flush() override { Advance(); }

 private:
  enum class Input : uint8_t {
    kWanted,
    kReading,
    kReady,     // `request_` has more to take in.
    kTaking,    // A thread is doing so, or memory is being reserved for `current_`.
    kNoRoom,    // The next batch waits for replies to go.
    kThenIdle,  // The stream has had its last request, and the call is to be kept.
    kClosed,
  };
  enum class Step : uint8_t { kNone, kRead, kTake, kWrite, kAbort, kEnd };

  void Advance();
  Step NextStep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasRoom() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Stop(absl::Status reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnClientGone() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Lets go of all that the stream holds. False if the server has too many idle calls.
  bool GoIdle() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Resume(Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These take in `request_`. Only the thread that set Input::kTaking runs them.
  void Take();
  absl::Status Wake();
  absl::Status Route();
  // Returns whether Take may go on.
  bool Admit(const v1::Batch& header);
  void OnLease(absl::StatusOr<MemoryPool::Lease> lease);
  absl::Status TakeData();
  void CloseCurrent();
  void FailCurrent(absl::Status status);
  void EndTake(Input next, absl::Status status = absl::OkStatus());

  const StreamContext& context_;
  Transport& transport_;
  const Caller caller_;

  // Set by a stream's first request.
  Fleet::Seat engine_;
  std::shared_ptr<Workspace> workspace_;

  // These belong to the outstanding read, and then to the thread that takes the request in.
  v1::EncodeRequest request_;
  bool at_end_ = false;
  int next_header_ = 0;
  // The batch whose inline rows are arriving. After its failure, they are discarded instead.
  std::shared_ptr<Batch> current_;
  bool discarding_ = false;

  v1::EncodeResponse response_;  // Belongs to the outstanding write.

  absl::Mutex mutex_;
  // Of the streams or, while `idle_`, of the idle calls.
  Quota::Share share_ ABSL_GUARDED_BY(mutex_);
  bool idle_ ABSL_GUARDED_BY(mutex_) = false;
  ReplyQueue replies_ ABSL_GUARDED_BY(mutex_);
  Reference reference_ ABSL_GUARDED_BY(mutex_);
  Input input_ ABSL_GUARDED_BY(mutex_) = Input::kWanted;
  bool mid_batch_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time read_since_ ABSL_GUARDED_BY(mutex_);
  absl::Time write_since_ ABSL_GUARDED_BY(mutex_);
  MemoryPool::Ticket ticket_ ABSL_GUARDED_BY(mutex_) = 0;
  // The steps that are running. The call can't end under them.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
  bool aborted_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::server
