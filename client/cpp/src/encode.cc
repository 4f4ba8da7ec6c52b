// Client::Encode: it cuts rows into batches that the server takes.
#include "absl/status/status_macros.h"
#include "client/cpp/src/headers.h"
#include "client/cpp/src/stream_state.h"

namespace ketstream {
namespace client {
namespace {

// Enough that a batch's fixed costs are small, and within the server's limits.
size_t RowsPerBatch(const BatchLimits& limits, const Rows& rows, const Layout& states,
                    bool on_gpu) {
  const uint64_t row_bytes = rows.columns * SizeOf(rows.type);
  const uint64_t both = row_bytes + states.columns * SizeOf(states.type);
  const uint64_t on_host = (rows.on_gpu ? 0 : row_bytes) + (on_gpu ? 0 : both - row_bytes);
  // Half leaves room for the server's rounding and scratch memory.
  const uint64_t room = std::min(limits.bytes / 2, uint64_t{256} << 20U);
  const uint64_t count =
      std::min({(uint64_t{16} << 20U) / std::max<uint64_t>(on_host, 1), room / both, limits.rows});
  return std::max<uint64_t>(count, 1);
}

absl::StatusOr<Array> EncodeOnce(const std::shared_ptr<Session>& session, const Rows& rows,
                                 const Encoding& encoding, const StreamOptions& options,
                                 absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(auto operation, Operation::Of(encoding, options));
  ABSL_ASSIGN_OR_RETURN(auto stream,
                        StreamState::Open(session, std::move(operation), options, deadline));
  ABSL_ASSIGN_OR_RETURN(auto count, CountRows(rows));
  const Layout layout = stream->operation().ResultOf(count);
  const size_t step = RowsPerBatch(session->batch_limits(), rows, layout, options.gpu.has_value());
  if (count <= step) {
    ABSL_RETURN_IF_ERROR(stream->Send(rows, {.last = true}));
    return stream->Receive(deadline);
  }
  ABSL_ASSIGN_OR_RETURN(auto states, options.gpu ? stream->Borrow(layout, true)
                                                 : Storage::OnHeap(session->heap(), layout));
  // Each part is copied while those before it are encoded.
  constexpr size_t kParts = 8;
  for (size_t first = 0; first < count || stream->in_flight() > 0;) {
    if (first < count && stream->in_flight() < kParts && !stream->throttled()) {
      const size_t size = std::min(step, count - first);
      absl::Status status =
          stream->Send(SliceOf(rows, first, size), {first, Storage::Slice(states, first, size)});
      if (status.ok()) {
        first += size;
        continue;
      }
      // The parts ahead may free enough memory.
      if (!absl::IsResourceExhausted(status) || stream->in_flight() == 0) return status;
    }
    ABSL_RETURN_IF_ERROR(stream->Receive(deadline).status());
  }
  return states;
}

}  // namespace
}  // namespace client

absl::StatusOr<Array> Client::Encode(const Rows& rows, const Encoding& encoding,
                                     const StreamOptions& options) const {
  const absl::Time deadline = absl::Now() + options.timeout;
  const auto once = [&] { return client::EncodeOnce(session_, rows, encoding, options, deadline); };
  for (int restarts = 0;; ++restarts) {
    absl::StatusOr<Array> states = session_->OnCurrentServer(deadline, once);
    if (!absl::IsAborted(states.status())) return states;
    if (restarts >= session_->endpoint()->options().retries) {
      return absl::UnavailableError(states.status().message());
    }
  }
}

}  // namespace ketstream
