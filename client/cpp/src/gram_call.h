// A GramStream's workings: one Gram call at a time, which the caller's own thread drives.
#pragma once

#include <vector>

#include "client/cpp/src/session.h"
#include "ketstream/gram.h"

namespace ketstream::client {

class GramCall {
 public:
  // `single` says that there will be only one matrix.
  static absl::StatusOr<std::unique_ptr<GramCall>> Open(std::shared_ptr<Session> session,
                                                        const Encoding& encoding,
                                                        GramOptions options, bool single);
  ~GramCall();

  // These are GramStream's.
  absl::StatusOr<Array> Matrix(const Rows& rows);
  absl::Status Tiles(const Rows& rows, const GramStream::Sink& sink);

 private:
  // One batch of a matrix.
  struct Part {
    Rows rows;
    size_t first_row = 0;
    bool last = false;
  };
  // What the server made of a batch, as opposed to a failure of the whole call.
  struct Answer {
    absl::Status status;
  };

  GramCall(std::shared_ptr<Session> session, const Encoding& encoding, GramOptions options,
           bool single);

  DataType entry_type() const;
  size_t ColumnsFor(size_t rows) const;
  size_t RowsPerBatch(const Rows& rows) const;
  absl::Status TilesOnce(const Rows& rows, const GramStream::Sink& sink);
  // Sends a part until it has an outcome that is final.
  absl::Status Persist(const Part& part, const GramStream::Sink& sink, uint64_t total);
  // Sends a part, after the reference if the call lacks that, and takes in all of the replies.
  absl::Status Exchange(const Part& part, const GramStream::Sink& sink);
  absl::Status Send(const Part& part, v1::Role role);
  absl::StatusOr<Answer> TakeReplies(const Part& part, const GramStream::Sink& sink);
  absl::Status NextResponse();
  absl::StatusOr<GramTile> TakeTile(const Part& part, const v1::Tile& place);

  const std::shared_ptr<Session> session_;
  GramOptions options_;
  const bool single_;
  v1::Batch header_;
  const std::shared_ptr<const Definition> circuit_;
  // What `options_.against` points to.
  std::vector<std::byte> reference_;
  std::shared_ptr<GramLink> link_;
  // Whether a stream has started on the link, and whether it has the reference.
  bool streaming_ = false;
  bool reference_sent_ = false;
  // Set if a link that had been kept was refused as a whole, which says nothing about a new one.
  bool unheard_ = false;
  v1::GramResponse response_;
  int next_reply_ = 0;
  // These are the current matrix's.
  absl::Time deadline_;
  uint64_t entries_done_ = 0;
  uint64_t entries_reported_ = 0;
};

}  // namespace ketstream::client
