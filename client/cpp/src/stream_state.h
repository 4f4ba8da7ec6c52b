// A Stream's workings: where each batch's rows and states go, and on which link.
#pragma once

#include <deque>
#include <limits>

#include "client/cpp/src/backoff.h"
#include "client/cpp/src/headers.h"
#include "client/cpp/src/session.h"

namespace ketstream::client {

class StreamState {
 public:
  // What a whole call knows about a batch, and a Stream's user doesn't.
  struct Part {
    size_t first_row = 0;
    // Where its states belong, unless this is empty.
    Array into;
    bool last = false;
    // For a Gram matrix, what to call with each tile. See Pending::take_tile.
    std::function<bool(GramTile tile)> take_tile;
    // Set if the batch's input and output each pack several arrays: the rows', and all of the
    // output.
    struct Packed {
      Layout rows;
      Layout output;
    };
    std::optional<Packed> packed;
  };

  // No call to the server goes beyond `deadline`. A server that is away is no error yet.
  static absl::StatusOr<std::unique_ptr<StreamState>> Open(std::shared_ptr<Session> session,
                                                           Operation operation,
                                                           const StreamOptions& options,
                                                           absl::Time deadline);
  ~StreamState();

  // These are Stream's. Receive fails with kAborted if `Part::into` has gone with its server.
  absl::Status Send(const Rows& rows, const Part& part);
  absl::Status Send(const Array& rows, void* cuda_stream);
  absl::StatusOr<Array> Borrow(const Layout& layout, bool on_gpu);
  absl::StatusOr<Array> Receive(absl::Time deadline);
  size_t in_flight() const { return in_flight_.size(); }
  bool full() const;
  // Whether as many batches are in flight as a server that was overloaded should get for now.
  bool throttled() const { return static_cast<double>(in_flight_.size() + 1) > width_; }
  const Operation& operation() const { return operation_; }
  bool shares_host_memory() const { return shares_host_memory_; }

 private:
  struct InFlight {
    uint64_t id = 0;
    Part part;
    uint64_t bytes = 0;
    std::shared_ptr<Pending> batch;
    // Null if the batch failed before it had one.
    std::shared_ptr<Link> link;
    Backoff backoff;
    // Set while it waits to be resent after an earlier batch, which spares it a pause of its own.
    bool deferred = false;
    // Of rows that the caller still has, as they were sent.
    std::optional<size_t> fingerprint;
  };

  StreamState(std::shared_ptr<Session> session, Operation operation, StreamOptions options,
              absl::Time deadline);

  absl::Status Attach();
  // Later batches get links that are new, and a workspace that is known to be there.
  void StartAfresh();

  // `rows` are complete.
  absl::Status Submit(const Array& rows, const Part& part);
  // Gives `entry` a new batch. While the server is away, that batch fails rather than this.
  absl::Status Dispatch(InFlight& entry, const Array& rows, size_t turn);
  absl::Status Place(const InFlight& entry, Pending& batch);
  absl::StatusOr<std::shared_ptr<Link>> LinkFor(const Pending& batch, size_t turn);
  // Sends the reference before a query, unless the link's stream has it.
  void SendReference(const std::shared_ptr<Link>& link, const Pending& query);
  LinkKey KeyOf(int connection) const;

  // Waits for the oldest batch's final outcome.
  absl::Status AwaitOldest(absl::Time deadline);
  // Resends the oldest batch, and the others that have failed unless the server is overloaded.
  // Together they would overload it again, so each then goes in its turn.
  void Resend();

  // A copy in memory that this stream's server can read, if `rows` aren't there already.
  absl::StatusOr<Array> Adopt(const Array& rows, void* cuda_stream);
  absl::StatusOr<Array> CopyOf(const Rows& rows);
  // For a workspace whose GPU arrays go through the host. `into` may be empty.
  absl::StatusOr<Array> Download(const Array& rows);
  absl::StatusOr<Array> Upload(const Array& states, const Array& into);
  absl::StatusOr<Array> GpuSlot(const Layout& layout);
  // A slot in a host region, or an empty Array if there is none to be had.
  Array HostSlot(const Layout& layout);

  const std::shared_ptr<Session> session_;
  const StreamOptions options_;
  const Operation operation_;
  const uint64_t fixed_bytes_ = operation_.FixedBytes();
  // For calls to the server. Receive brings it forward to its own while it resends.
  absl::Time deadline_;
  // Null if the stream needs none, or if the server is away.
  std::shared_ptr<Workspace> workspace_;
  bool shares_host_memory_ = false;
  // Set while the server is away, so that only a resend waits for it.
  absl::Status away_;
  // By LinkKey::connection. Each is started when it is first needed.
  std::map<int, std::shared_ptr<Link>> links_;
  // The latest reference that was sent, and the link whose stream still has it.
  std::shared_ptr<Pending> reference_;
  std::weak_ptr<Link> reference_link_;
  std::deque<InFlight> in_flight_;
  uint64_t bytes_in_flight_ = 0;
  uint64_t sent_ = 0;
  // It falls to one batch when the server cuts one for lack of room, and then grows slowly.
  double width_ = std::numeric_limits<double>::infinity();
  // Set from the first such cut. The stream then takes one connection.
  bool was_cut_ = false;
};

}  // namespace ketstream::client
