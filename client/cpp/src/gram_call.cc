#include "client/cpp/src/gram_call.h"

#include <algorithm>
#include <cstring>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "client/cpp/src/headers.h"
#include "client/cpp/src/storage.h"

namespace ketstream {
namespace client {
namespace {

bool IsComplex(DataType type) {
  return type == DataType::kComplex64 || type == DataType::kComplex128;
}

absl::StatusOr<size_t> CountOnHost(const Rows& rows) {
  if (rows.on_gpu) return absl::InvalidArgumentError("a Gram matrix takes rows on the host");
  return CountRows(rows);
}

template <typename Real>
void Place(const GramTile& tile, const Array& matrix) {
  const Array& entries = tile.entries;
  const Real* from = entries.values<Real>().data();
  Real* to = matrix.values<Real>().data();
  const size_t width = matrix.columns();
  for (size_t i = 0; i < entries.rows(); ++i) {
    std::copy_n(from + i * entries.columns(), entries.columns(),
                to + (tile.row + i) * width + tile.column);
  }
  constexpr size_t kBand = 16;  // Its rows' current lines stay in the cache.
  for (size_t band = 0; tile.mirrored && band < entries.rows(); band += kBand) {
    for (size_t j = 0; j < entries.columns(); ++j) {
      for (size_t i = band; i < std::min(band + kBand, entries.rows()); ++i) {
        to[(tile.column + j) * width + tile.row + i] = from[i * entries.columns() + j];
      }
    }
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<GramCall>> GramCall::Open(std::shared_ptr<Session> session,
                                                         const Encoding& encoding,
                                                         GramOptions options, bool single) {
  std::optional<Array> reference;
  if (const std::optional<Rows>& against = options.against) {
    ABSL_ASSIGN_OR_RETURN(auto count, CountOnHost(*against));
    ABSL_ASSIGN_OR_RETURN(
        auto copy, Storage::OnHeap(session->heap(), {count, against->columns, against->type}));
    if (count > 0) std::memcpy(copy.data(), against->data, copy.bytes());
    reference = copy;
  }
  Operation operation = Operation::OfGram(encoding, options.output_type, std::move(reference));
  operation.header.set_traceparent(options.traceparent);
  return absl::WrapUnique(
      new GramCall(std::move(session), std::move(operation), std::move(options), single));
}

absl::StatusOr<Array> GramCall::Matrix(const Rows& rows) {
  ABSL_ASSIGN_OR_RETURN(auto count, CountOnHost(rows));
  ABSL_ASSIGN_OR_RETURN(auto matrix, Storage::OnHeap(session_->heap(), operation_.ResultOf(count)));
  ABSL_RETURN_IF_ERROR(Tiles(rows, [&](const GramTile& tile) {
    (matrix.type() == DataType::kFloat32 ? Place<float> : Place<double>)(tile, matrix);
    return absl::OkStatus();
  }));
  return matrix;
}

size_t GramCall::RowsPerBatch(const Rows& rows) const {
  if (!options_.against) return SIZE_MAX;
  const BatchLimits limits = session_->batch_limits();
  // The rest of a batch's memory is for its tiles.
  const uint64_t room = std::min(limits.host_bytes / 4, uint64_t{256} << 20U);
  const uint64_t row_bytes = rows.columns * SizeOf(rows.type);
  return std::max<uint64_t>(
      std::min({room / row_bytes, limits.rows, session_->RowsInCall(operation_, row_bytes)}), 1);
}

absl::Status GramCall::Tiles(const Rows& rows, const GramStream::Sink& sink) {
  ABSL_RETURN_IF_ERROR(CountOnHost(rows).status());
  if (options_.against && IsComplex(rows.type) && !IsComplex(options_.against->type)) {
    return absl::InvalidArgumentError("the rows are complex, so GramOptions::against must be too");
  }
  const absl::Time deadline = absl::Now() + options_.timeout;
  uint64_t reported = 0;
  return session_->OnCurrentServer(deadline,
                                   [&] { return TilesOnce(rows, sink, deadline, reported); });
}

absl::Status GramCall::TilesOnce(const Rows& rows, const GramStream::Sink& sink,
                                 absl::Time deadline, uint64_t& reported) {
  const size_t count = rows.values / rows.columns;
  const size_t columns = operation_.ResultOf(count).columns;
  const size_t step = RowsPerBatch(rows);
  uint64_t done = 0;
  absl::Status of_sink;
  // A batch that is resent starts again with the same first tile.
  std::optional<std::pair<size_t, size_t>> first_tile;
  size_t first = 0;
  const auto take_tile = [&](const GramTile& tile) {
    const std::pair corner(tile.row, tile.column);
    if (first_tile.value_or(corner) == corner) {
      first_tile = corner;
      done = first * columns;
    }
    of_sink = sink(tile);
    done = std::min(done + tile.entries.rows() * tile.entries.columns() * (tile.mirrored ? 2 : 1),
                    count * columns);
    if (options_.progress && done > reported) options_.progress(reported = done, count * columns);
    return of_sink.ok();
  };
  // With no rows there is still one batch, so that the server checks the encoding.
  do {
    if (stream_ == nullptr) {
      ABSL_ASSIGN_OR_RETURN(stream_,
                            StreamState::Open(session_, operation_, {.device = options_.device},
                                              absl::InfiniteFuture()));
    }
    const size_t size = std::min(step, count - first);
    first_tile.reset();
    // Dropping the stream cancels a batch that a timeout, the sink or an exception leaves in
    // flight.
    std::unique_ptr<StreamState> stream = std::move(stream_);
    ABSL_RETURN_IF_ERROR(stream->Send(SliceOf(rows, first, size),
                                      {first, {}, single_ && first + size == count, take_tile}));
    const absl::Status status = stream->Receive(deadline).status();
    if (stream->in_flight() == 0) stream_ = std::move(stream);
    ABSL_RETURN_IF_ERROR(of_sink);
    ABSL_RETURN_IF_ERROR(status);
    first += size;
  } while (first < count);
  return absl::OkStatus();
}

}  // namespace client

GramStream::GramStream(std::unique_ptr<client::GramCall> call) : call_(std::move(call)) {}
GramStream::GramStream(GramStream&&) noexcept = default;
GramStream& GramStream::operator=(GramStream&&) noexcept = default;
GramStream::~GramStream() = default;

absl::StatusOr<Array> GramStream::Matrix(const Rows& rows) { return call_->Matrix(rows); }

absl::Status GramStream::Tiles(const Rows& rows, const Sink& sink) {
  return call_->Tiles(rows, sink);
}

}  // namespace ketstream
