// One Encode or Gram call, on one connection.
#pragma once

#include <deque>
#include <span>
#include <thread>

#include "absl/time/clock.h"
#include "client/cpp/src/idle_pool.h"
#include "client/cpp/src/link.h"

namespace ketstream::client {

// One thread sends, and puts whatever headers have queued up meanwhile into one message. Another
// takes in replies as they come, so a caller that pauses never stalls the server. Only tiles
// wait for the caller, since a whole matrix may not fit in memory.
class Call : public Link {
 public:
  // After `expiry` the call takes no more batches.
  Call(std::shared_ptr<const Endpoint> endpoint, std::shared_ptr<Heap> heap, LinkKey key,
       absl::Time expiry);
  ~Call() override;

  void Send(const std::shared_ptr<Pending>& batch) override;
  bool Wait(const Pending& batch, absl::Time deadline) override;
  bool IsUp() override;
  bool HasRoomFor(uint64_t bytes) override;
  bool GoIdle() override;
  bool Close(absl::Time deadline) override;

 private:
  void WriteLoop();
  // A null batch ends the stream.
  void Write(std::span<const std::shared_ptr<Pending>> batches);
  void ReadLoop();
  absl::Status Take(const v1::EncodeResponse& response);
  absl::Status Start(const v1::Reply& reply);
  absl::Status StartTile(const v1::Tile& place);
  // Ends the reply that is arriving, and its batch unless it is a tile.
  void Settle();
  void FailUnanswered() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status InContext(const absl::Status& status) const;

  const std::shared_ptr<const Endpoint> endpoint_;
  const std::shared_ptr<Heap> heap_;
  const LinkKey key_;
  const Proxy proxy_ = endpoint_->proxy();
  const absl::Time started_ = absl::Now();
  const absl::Time expiry_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::EncodeRequest, v1::EncodeResponse>> call_;

  // Held for whole batches, and for Finish.
  absl::Mutex write_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  v1::EncodeRequest request_ ABSL_GUARDED_BY(write_mutex_);
  SentCircuits circuits_ ABSL_GUARDED_BY(write_mutex_);
  bool writable_ ABSL_GUARDED_BY(write_mutex_) = true;
  // Whether the next message starts a stream.
  bool needs_route_ ABSL_GUARDED_BY(write_mutex_) = true;

  // The reader's: the batch whose reply has started, and how much of its states has come.
  Pending* arriving_ = nullptr;
  std::optional<GramTile> tile_;
  uint64_t expected_ = 0;
  uint64_t received_ = 0;

  absl::Mutex mutex_;
  std::vector<std::shared_ptr<Pending>> unsent_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Pending>> unanswered_ ABSL_GUARDED_BY(mutex_);
  // The tiles that Wait has yet to hand over. A Gram call has one matrix in flight at a time.
  std::deque<GramTile> tiles_ ABSL_GUARDED_BY(mutex_);
  // Whether the server is being told that the stream is over.
  bool idle_ ABSL_GUARDED_BY(mutex_) = false;
  // Whether the writer has work, and whether the call has had a reply.
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool connected_ ABSL_GUARDED_BY(mutex_) = false;
  // A little more than the requests have had.
  uint64_t sent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  // The serial of the circuit that the latest batch had.
  uint64_t last_circuit_ ABSL_GUARDED_BY(mutex_) = 0;
  // From GoIdle until the next reply.
  bool kept_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time cancel_at_ ABSL_GUARDED_BY(mutex_) = absl::InfiniteFuture();
  // Set once the call has ended.
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  std::jthread writer_;
  std::jthread reader_;
};

}  // namespace ketstream::client
