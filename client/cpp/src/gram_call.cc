#include "client/cpp/src/gram_call.h"

#include <algorithm>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/headers.h"
#include "client/cpp/src/storage.h"
#include "common/status_macros.h"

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
                                                         GramOptions options) {
  if (options.against) KETSTREAM_TRY(CountOnHost(*options.against).status());
  return absl::WrapUnique(new GramCall(std::move(session), encoding, std::move(options)));
}

GramCall::GramCall(std::shared_ptr<Session> session, const Encoding& encoding, GramOptions options)
    : session_(std::move(session)),
      options_(std::move(options)),
      header_(HeaderOf(encoding, options_.output_type)) {
  if (!options_.against) return;
  Rows& against = *options_.against;
  const auto* start = static_cast<const std::byte*>(against.data);
  reference_.assign(start, start + against.values * SizeOf(against.type));
  against.data = reference_.data();
}

GramCall::~GramCall() {
  if (call_ != nullptr) End(false).IgnoreError();
}

DataType GramCall::entry_type() const {
  return options_.output_type == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64;
}

size_t GramCall::ColumnsFor(size_t rows) const {
  return options_.against ? options_.against->values / options_.against->columns : rows;
}

absl::StatusOr<Array> GramCall::Matrix(const Rows& rows) {
  KETSTREAM_LET(count, CountOnHost(rows));
  KETSTREAM_LET(matrix,
                Storage::OnHeap(session_->heap(), {count, ColumnsFor(count), entry_type()}));
  KETSTREAM_TRY(Tiles(rows, [&](const GramTile& tile) {
    (matrix.type() == DataType::kFloat32 ? Place<float> : Place<double>)(tile, matrix);
    return absl::OkStatus();
  }));
  return matrix;
}

absl::Status GramCall::Tiles(const Rows& rows, const GramStream::Sink& sink) {
  KETSTREAM_LET(count, CountOnHost(rows));
  uint64_t reported = 0;
  for (int resent = 0;; ++resent) {
    uint64_t done = 0;
    absl::Status of_sink;
    absl::Status status = Attempt(rows, [&](const GramTile& tile) {
      of_sink = sink(tile);
      done += tile.entries.rows() * tile.entries.columns() * (tile.mirrored ? 2 : 1);
      if (options_.progress && done > reported)
        options_.progress(reported = done, count * ColumnsFor(count));
      return of_sink;
    });
    if (!of_sink.ok() || !session_->endpoint().MayResend(status, resent)) return status;
    if (call_ != nullptr) End(true).IgnoreError();
    absl::SleepFor(PauseBeforeResending(resent));
  }
}

absl::Status GramCall::Attempt(const Rows& rows, const GramStream::Sink& sink) {
  if (call_ != nullptr && absl::Now() - opened_ > session_->max_call_age())
    End(false).IgnoreError();
  if (!options_.against) return Exchange(rows, v1::ROLE_SYMMETRIC, sink);
  if (IsComplex(rows.type) && !IsComplex(options_.against->type)) {
    return absl::InvalidArgumentError("the rows are complex, so GramOptions::against must be too");
  }
  if (!reference_sent_) {
    const absl::Status status = Exchange(*options_.against, v1::ROLE_REFERENCE, sink);
    if (!status.ok()) return WithMessage(status, absl::StrCat("against: ", status.message()));
    reference_sent_ = true;
  }
  return Exchange(rows, v1::ROLE_QUERY, sink);
}

absl::Status GramCall::Exchange(const Rows& rows, v1::Role role, const GramStream::Sink& sink) {
  Send(rows, role);
  v1::GramResponse response;
  while (call_->Read(&response)) {
    // With one batch in flight, a message starts one reply.
    if (response.replies_size() != 1) {
      End(true).IgnoreError();
      return Garbled();
    }
    const v1::Reply& reply = response.replies(0);
    if (!reply.has_tile()) return reply.has_error() ? StatusOf(reply.error()) : absl::OkStatus();
    const absl::StatusOr<GramTile> tile = TakeTile(rows.values / rows.columns, response);
    absl::Status status = tile.ok() ? sink(*tile) : tile.status();
    if (status.ok()) continue;
    if (call_ != nullptr) End(true).IgnoreError();
    return status;
  }
  return End(false);
}

void GramCall::Send(const Rows& rows, v1::Role role) {
  v1::GramRequest request;
  if (call_ == nullptr) {
    context_ = std::make_unique<grpc::ClientContext>();
    call_ = session_->endpoint().stub().Gram(session_->endpoint().Authorised(*context_));
    opened_ = absl::Now();
    request.mutable_route()->set_device(options_.device);
  }
  v1::Batch& header = *request.add_batches() = header_;
  header.set_role(role);
  header.set_rows(rows.values / rows.columns);
  header.set_columns(rows.columns);
  header.set_input_type(static_cast<v1::DataType>(rows.type));
  if (role != v1::ROLE_REFERENCE) header_.set_id(header_.id() + 1);
  // Nothing but an error comes back before the last row is in, so this needn't read meanwhile.
  std::string_view rest(static_cast<const char*>(rows.data), rows.values * SizeOf(rows.type));
  do {
    request.set_data(absl::Cord(std::string(rest.substr(0, kChunkBytes))));
    rest.remove_prefix(request.data().size());
    if (!call_->Write(request)) return;  // The read that follows learns why.
    request.Clear();
  } while (!rest.empty());
}

absl::StatusOr<GramTile> GramCall::TakeTile(size_t rows, v1::GramResponse& response) {
  const v1::Tile place = response.replies(0).tile();
  const size_t columns = ColumnsFor(rows);
  if (place.rows() > rows || place.row() > rows - place.rows() || place.columns() > columns ||
      place.column() > columns - place.columns()) {
    return Garbled();
  }
  KETSTREAM_LET(entries,
                Storage::OnHeap(session_->heap(), {place.rows(), place.columns(), entry_type()}));
  absl::Span<char> unfilled(static_cast<char*>(entries.data()), entries.bytes());
  while (true) {
    if (response.data().size() > unfilled.size()) return Garbled();
    unfilled.remove_prefix(absl::CopyCordToSpan(response.data(), unfilled));
    if (unfilled.empty()) break;
    if (!call_->Read(&response)) return End(false);
  }
  return GramTile{place.row(), place.column(), entries,
                  !options_.against && place.row() != place.column()};
}

absl::Status GramCall::End(bool cancel) {
  if (cancel) context_->TryCancel();
  call_->WritesDone();
  const absl::Status status = session_->endpoint().Outcome(call_->Finish(), *context_);
  call_.reset();
  reference_sent_ = false;
  return status.ok() ? absl::UnavailableError("the stream has ended") : status;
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
