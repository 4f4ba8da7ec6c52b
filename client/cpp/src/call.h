// One Encode call, on one connection.
#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <thread>

#include "client/cpp/src/session.h"
#include "client/cpp/src/storage.h"

namespace ketstream::client {

// A batch between Send and Receive.
struct Pending {
  v1::Batch header;
  Array input;
  // The slot that the header names, or else the inline states once they start to arrive.
  Array output;
  Layout output_layout;
  absl::Status status;
  // Once this is set, only the stream touches `output` and `status`.
  std::atomic<bool> done = false;
};

// One thread sends, and puts whatever headers have queued up meanwhile into one message. Another
// takes in replies as they come, so a caller that pauses never stalls the server.
class Call {
 public:
  // `workspace` may be null.
  Call(const Session& session, size_t connection, v1::Route route, Workspace* workspace);
  // Gives batches that use slots some seconds to finish, so that the slots can be reused.
  ~Call();

  void Send(const std::shared_ptr<Pending>& batch);

  // Whether later batches belong on a new call, which may go to another replica.
  bool ShouldBeReplaced();

  // Returns whether the batch is done.
  bool Wait(const Pending& batch, absl::Duration timeout);

 private:
  void WriteLoop();
  void Write(std::span<const std::shared_ptr<Pending>> batches);
  void ReadLoop();
  absl::Status Take(const v1::EncodeResponse& response);
  absl::Status Start(const v1::Reply& reply);
  void Settle();

  const Session& session_;
  Workspace* const workspace_;
  const absl::Time opened_ = absl::Now();
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::EncodeRequest, v1::EncodeResponse>> call_;

  // Held for whole batches, and for Finish.
  absl::Mutex write_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  v1::EncodeRequest request_ ABSL_GUARDED_BY(write_mutex_);
  bool writable_ ABSL_GUARDED_BY(write_mutex_) = true;

  // The reader's: the batch whose reply has started, and how much of its states has come.
  Pending* arriving_ = nullptr;
  uint64_t expected_ = 0;
  uint64_t received_ = 0;

  absl::Mutex mutex_;
  std::vector<std::shared_ptr<Pending>> unsent_ ABSL_GUARDED_BY(mutex_);
  std::deque<std::shared_ptr<Pending>> unanswered_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status broken_ ABSL_GUARDED_BY(mutex_);
  std::jthread writer_;
  std::jthread reader_;
};

}  // namespace ketstream::client
