// A stream's connection to its client.
#pragma once

#include "absl/status/status.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::server {

// At most one read and one write are outstanding, and either may complete before the call that
// starts it returns. End is the last call, and never comes during a write.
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

}  // namespace ketstream::server
