// An Encode call on a SOCK_SEQPACKET socket. docs/protocol.md describes it for clients.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "server/service/streams.h"

namespace ketstream::server {

// Packets are read only on the thread that polls `epoll`. A response is sent by the thread that
// has it, which is usually a worker's. Thread-safe.
class Doorbell : public Transport, public std::enable_shared_from_this<Doorbell> {
 public:
  struct Options {
    std::string workspace_id;
    // The socket's events carry `key`.
    int epoll = -1;
    uint64_t key = 0;
    // Called once, with the status that the call has ended with.
    std::function<void(const absl::Status&)> on_end;
  };

  Doorbell(Descriptor socket, Options options);

  // If this fails, `on_end` is never called.
  absl::Status Start(Streams& streams, Caller caller);

  // `packet` is room for kMaxPacketBytes.
  void OnEvents(uint32_t events, std::span<char> packet);

  // As if the client had gone.
  void Cancel();

  void Read(v1::EncodeRequest& request) override;
  bool Write(const v1::EncodeResponse& response) override;
  void Abort() override;
  void End(const absl::Status& status) override;

 private:
  // Returns whether a good packet was waiting, and the stream was ready for it.
  bool TakePacket(BatchStream& stream, std::span<char> packet);
  void FinishWrite(BatchStream& stream);
  // Returns 0, or the reason why `unsent_` is still unsent.
  int Send() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Watch(uint32_t events, bool wanted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // The stream owns it too, so a client that sees it close knows that its places are out of use.
  const std::shared_ptr<Descriptor> socket_;
  const Options options_;

  absl::Mutex mutex_;
  // Null once the call has ended.
  std::shared_ptr<BatchStream> stream_ ABSL_GUARDED_BY(mutex_);
  // Set during a read.
  v1::EncodeRequest* request_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::string unsent_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  uint32_t watched_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ketstream::server
