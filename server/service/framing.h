// Cuts a stream's requests into batches, and copies each one's inline rows to its work.
#pragma once

#include <memory>

#include "server/service/batch.h"

namespace ketstream::server {

// It belongs to the outstanding read, and then to the thread that takes the request in.
class Framing {
 public:
  // A batch that has had all of its rows, or whose rows have failed it. It may be null.
  struct Framed {
    std::shared_ptr<Batch> batch;
    absl::Status status;
  };

  // Where a read puts the next request.
  v1::EncodeRequest& request() { return request_; }
  // `at_end` means that none has come, and none will.
  void StartRequest(bool at_end);
  bool at_end() const { return at_end_; }

  // The request's next header, or null.
  v1::Batch* header();
  // That header's batch takes the data that follow. If it is null, they are discarded.
  void StartBatch(std::shared_ptr<Batch> batch);
  const std::shared_ptr<Batch>& batch() const { return batch_; }

  bool has_data() const { return !request_.data().empty(); }
  // Takes some milliseconds' worth of the request's data. An error from this ends the stream.
  absl::StatusOr<Framed> TakeData();

  // The batch gets no more rows.
  Framed EndBatch();
  // The same, and the rest of its rows are discarded.
  Framed FailBatch(absl::Status status);

 private:
  v1::EncodeRequest request_;
  bool at_end_ = false;
  int next_header_ = 0;
  std::shared_ptr<Batch> batch_;
  uint64_t received_ = 0;
  bool discarding_ = false;
};

}  // namespace ketstream::server
