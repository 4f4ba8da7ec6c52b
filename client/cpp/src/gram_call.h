// A GramStream's workings: it cuts a matrix into batches for an ordinary stream, and counts their
// tiles.
#pragma once

#include "client/cpp/src/stream_state.h"
#include "ketstream/gram.h"

namespace ketstream::client {

class GramCall {
 public:
  // `single` says that there will be only one matrix.
  static absl::StatusOr<std::unique_ptr<GramCall>> Open(std::shared_ptr<Session> session,
                                                        const Encoding& encoding,
                                                        GramOptions options, bool single);

  // These are GramStream's.
  absl::StatusOr<Array> Matrix(const Rows& rows);
  absl::Status Tiles(const Rows& rows, const GramStream::Sink& sink);

 private:
  GramCall(std::shared_ptr<Session> session, Operation operation, GramOptions options, bool single)
      : session_(std::move(session)),
        operation_(std::move(operation)),
        options_(std::move(options)),
        single_(single) {}

  size_t RowsPerBatch(const Rows& rows) const;
  // `reported` is the most entries that GramOptions::progress has been told of.
  absl::Status TilesOnce(const Rows& rows, const GramStream::Sink& sink, absl::Time deadline,
                         uint64_t& reported);

  const std::shared_ptr<Session> session_;
  const Operation operation_;
  const GramOptions options_;
  const bool single_;
  // Null before the first matrix, and after one that was left unfinished.
  std::unique_ptr<StreamState> stream_;
};

}  // namespace ketstream::client
