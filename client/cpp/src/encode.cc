// The client's methods that give one array with a row for each row. They cut rows into batches that
// the server takes.
#include "absl/status/status_macros.h"
#include "client/cpp/src/headers.h"
#include "client/cpp/src/stream_state.h"

namespace ketstream {
namespace client {
namespace {

absl::StatusOr<Array> EncodeOnce(const std::shared_ptr<Session>& session, const Rows& rows,
                                 const Operation& operation, const StreamOptions& options,
                                 absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(auto stream, StreamState::Open(session, operation, options, deadline));
  ABSL_ASSIGN_OR_RETURN(auto count, CountRows(rows));
  const Layout layout = stream->operation().ResultOf(count);
  const uint64_t in = rows.columns * SizeOf(rows.type);
  const uint64_t out = layout.columns * SizeOf(layout.type);
  const size_t step = std::min(RowsPerBatch(session->batch_limits(), in + out,
                                            (rows.on_gpu ? 0 : in) + (options.gpu ? 0 : out)),
                               session->RowsInCall(operation, in));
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

absl::StatusOr<Array> Run(const std::shared_ptr<Session>& session, const Rows& rows,
                          const Operation& operation, const StreamOptions& options) {
  const absl::Time deadline = absl::Now() + options.timeout;
  const auto once = [&] { return EncodeOnce(session, rows, operation, options, deadline); };
  for (int restarts = 0;; ++restarts) {
    absl::StatusOr<Array> states = session->OnCurrentServer(deadline, once);
    if (!absl::IsAborted(states.status())) return states;
    if (restarts >= session->endpoint()->options().retries) {
      return absl::UnavailableError(states.status().message());
    }
  }
}

absl::StatusOr<Operation> Measuring(const Encoding& encoding, std::vector<Observable> observables,
                                    StreamOptions& options) {
  if (observables.empty())
    return absl::InvalidArgumentError("there must be at least one observable");
  options.observables = std::move(observables);
  return Operation::Of(encoding, options);
}

}  // namespace
}  // namespace client

absl::StatusOr<Array> Client::Encode(const Rows& rows, const Encoding& encoding,
                                     const StreamOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(const auto operation, client::Operation::Of(encoding, options));
  return client::Run(session_, rows, operation, options);
}

absl::StatusOr<Array> Client::Expect(const Rows& rows, const Encoding& encoding,
                                     std::vector<Observable> observables,
                                     StreamOptions options) const {
  ABSL_ASSIGN_OR_RETURN(const auto operation,
                        client::Measuring(encoding, std::move(observables), options));
  return client::Run(session_, rows, operation, options);
}

absl::StatusOr<Array> Client::Variance(const Rows& rows, const Encoding& encoding,
                                       std::vector<Observable> observables,
                                       StreamOptions options) const {
  ABSL_ASSIGN_OR_RETURN(auto operation,
                        client::Measuring(encoding, std::move(observables), options));
  return client::Run(session_, rows, operation.As(v1::ROLE_VARIANCE, "variances"), options);
}

absl::StatusOr<Array> Client::Estimate(const Rows& rows, const Encoding& encoding,
                                       std::vector<Observable> observables, const Shots& shots,
                                       StreamOptions options) const {
  ABSL_ASSIGN_OR_RETURN(auto operation,
                        client::Measuring(encoding, std::move(observables), options));
  ABSL_RETURN_IF_ERROR(operation.SetShots(shots));
  return client::Run(session_, rows, operation.As(v1::ROLE_ESTIMATE, "estimates"), options);
}

absl::StatusOr<Array> Client::Probabilities(const Rows& rows, const Encoding& encoding,
                                            std::vector<uint32_t> of, StreamOptions options) const {
  options.probabilities_of = std::move(of);
  return Encode(rows, encoding, options);
}

absl::StatusOr<Array> Client::Sample(const Rows& rows, const Encoding& encoding, const Shots& shots,
                                     std::vector<uint32_t> of, StreamOptions options) const {
  options.probabilities_of = std::move(of);
  ABSL_ASSIGN_OR_RETURN(auto operation, client::Operation::Of(encoding, options));
  ABSL_RETURN_IF_ERROR(operation.SetShots(shots));
  operation.result_columns = shots.count;
  operation.result_type = DataType::kInt64;
  return client::Run(session_, rows, operation.As(v1::ROLE_SAMPLE, "samples"), options);
}

}  // namespace ketstream
