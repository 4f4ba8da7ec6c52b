// A Stream's workings: where each batch's rows and states go, and on which call.
#pragma once

#include "client/cpp/src/call.h"
#include "client/cpp/src/session.h"

namespace ketstream::client {

class StreamState {
 public:
  // `workspace` may be null.
  StreamState(std::shared_ptr<Session> session, std::shared_ptr<Workspace> workspace,
              const Encoding& encoding, StreamOptions options);

  // These are Stream's.
  absl::Status Send(const Rows& rows);
  absl::Status Send(const Array& rows, void* cuda_stream);
  absl::StatusOr<Array> Borrow(const Layout& layout, bool on_gpu);
  absl::StatusOr<Array> Receive(absl::Duration timeout);
  size_t in_flight() const { return in_flight_.size(); }
  bool full() const;
  bool shares_host_memory() const { return shares_host_memory_; }

 private:
  struct InFlight {
    std::shared_ptr<Pending> batch;
    uint64_t bytes = 0;
    std::shared_ptr<Call> call;
    int resent = 0;
  };

  // `rows` are complete, and on the heap or in this stream's workspace.
  absl::Status Submit(const Array& rows);
  void Dispatch(InFlight& entry, size_t turn);
  bool MayResend(const InFlight& entry) const;
  // Waits for the oldest batch's final outcome.
  absl::Status AwaitOldest(absl::Duration timeout);
  absl::StatusOr<Array> GpuSlot(const Layout& layout);
  // A slot in a host region, or an empty Array if there is none to be had.
  Array HostSlot(const Layout& layout);

  const std::shared_ptr<Session> session_;
  const std::shared_ptr<Workspace> workspace_;
  const StreamOptions options_;
  const bool shares_host_memory_;
  const v1::Batch header_;
  // Batches go to the calls in turn. Each is started when it is first needed.
  std::vector<std::shared_ptr<Call>> calls_;
  std::deque<InFlight> in_flight_;
  uint64_t bytes_in_flight_ = 0;
  uint64_t sent_ = 0;
};

}  // namespace ketstream::client
