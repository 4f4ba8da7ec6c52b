// A doorbell: an Encode call on a plain socket, which the caller's own thread drives.
#pragma once

#include <deque>

#include "client/cpp/src/link.h"

namespace ketstream::client {

class Doorbell : public Link {
 public:
  Doorbell(std::shared_ptr<const Endpoint> endpoint, Descriptor socket, size_t max_packet_bytes);
  ~Doorbell() override;

  void Send(const std::shared_ptr<Pending>& batch) override;
  bool Wait(const Pending& batch, absl::Time deadline) override;
  bool IsUp() override;
  bool GoIdle() override;
  bool Close(absl::Time deadline) override;

 private:
  // Sends the batches that have had to wait, as far as the socket takes them.
  void Flush();
  bool Ring(const v1::EncodeRequest& request);
  // Takes in one packet. False if there is none.
  bool Receive();
  // False if the replies don't match the batches.
  bool Take(const v1::EncodeResponse& response);
  // False if nothing has happened on the socket by `deadline`.
  bool Await(absl::Time deadline);
  void End(const absl::Status& status, bool slots_in_use);

  const std::shared_ptr<const Endpoint> endpoint_;
  const Descriptor socket_;
  std::vector<char> packet_;
  // The first `sent_` have gone.
  std::deque<std::shared_ptr<Pending>> unanswered_;
  size_t sent_ = 0;
  SentCircuits circuits_;
  // Whether the server has been told that the stream is over.
  bool idle_ = false;
  // From GoIdle until the next reply.
  bool kept_ = false;
  bool ended_ = false;
  // What the server's last packet said, and until then what an end without one means.
  absl::Status end_;
};

}  // namespace ketstream::client
