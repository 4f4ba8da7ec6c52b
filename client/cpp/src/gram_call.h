// A GramStream's workings: one Gram call at a time, which the caller's own thread drives.
#pragma once

#include <vector>

#include "client/cpp/src/session.h"
#include "ketstream/gram.h"

namespace ketstream::client {

class GramCall {
 public:
  static absl::StatusOr<std::unique_ptr<GramCall>> Open(std::shared_ptr<Session> session,
                                                        const Encoding& encoding,
                                                        GramOptions options);
  ~GramCall();

  // These are GramStream's.
  absl::StatusOr<Array> Matrix(const Rows& rows);
  absl::Status Tiles(const Rows& rows, const GramStream::Sink& sink);

 private:
  GramCall(std::shared_ptr<Session> session, const Encoding& encoding, GramOptions options);

  DataType entry_type() const;
  size_t ColumnsFor(size_t rows) const;
  absl::Status Attempt(const Rows& rows, const GramStream::Sink& sink);
  // Sends one batch, and takes in all of its replies.
  absl::Status Exchange(const Rows& rows, v1::Role role, const GramStream::Sink& sink);
  void Send(const Rows& rows, v1::Role role);
  absl::StatusOr<GramTile> TakeTile(size_t rows, v1::GramResponse& response);
  // Ends the call, and returns its status as an error. Unless it is idle or broken, `cancel` must
  // be set.
  absl::Status End(bool cancel);

  const std::shared_ptr<Session> session_;
  GramOptions options_;
  v1::Batch header_;
  // What `options_.against` points to.
  std::vector<std::byte> reference_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::GramRequest, v1::GramResponse>> call_;
  absl::Time opened_;
  bool reference_sent_ = false;
};

}  // namespace ketstream::client
