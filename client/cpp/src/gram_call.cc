#include "client/cpp/src/gram_call.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/backoff.h"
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
  if (options.against) {
    ABSL_RETURN_IF_ERROR(CountOnHost(*options.against).status());
  }
  return absl::WrapUnique(new GramCall(std::move(session), encoding, std::move(options), single));
}

GramCall::GramCall(std::shared_ptr<Session> session, const Encoding& encoding, GramOptions options,
                   bool single)
    : session_(std::move(session)),
      options_(std::move(options)),
      single_(single),
      header_(HeaderOf(encoding, options_.output_type)),
      circuit_(Definition::Of(encoding)) {
  if (!options_.against) return;
  Rows& against = *options_.against;
  const auto* start = static_cast<const std::byte*>(against.data);
  reference_.assign(start, start + against.values * SizeOf(against.type));
  against.data = reference_.data();
}

GramCall::~GramCall() {
  if (link_ == nullptr || !session_->keeps_calls()) return;
  v1::GramRequest request;
  request.set_then_idle(true);
  if (streaming_ && !link_->Write(request, absl::Now() + absl::Milliseconds(100)).ok()) return;
  link_->kept = true;
  session_->idle_gram_links().Give({.device = options_.device}, link_);
}

DataType GramCall::entry_type() const {
  return options_.output_type == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64;
}

size_t GramCall::ColumnsFor(size_t rows) const {
  return options_.against ? options_.against->values / options_.against->columns : rows;
}

absl::StatusOr<Array> GramCall::Matrix(const Rows& rows) {
  ABSL_ASSIGN_OR_RETURN(auto count, CountOnHost(rows));
  ABSL_ASSIGN_OR_RETURN(
      auto matrix, Storage::OnHeap(session_->heap(), {count, ColumnsFor(count), entry_type()}));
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
  return std::max<uint64_t>(std::min(room / (rows.columns * SizeOf(rows.type)), limits.rows), 1);
}

absl::Status GramCall::Tiles(const Rows& rows, const GramStream::Sink& sink) {
  ABSL_RETURN_IF_ERROR(CountOnHost(rows).status());
  if (options_.against && IsComplex(rows.type) && !IsComplex(options_.against->type)) {
    return absl::InvalidArgumentError("the rows are complex, so GramOptions::against must be too");
  }
  deadline_ = absl::Now() + options_.timeout;
  entries_reported_ = 0;
  return session_->OnCurrentServer(deadline_, [&] { return TilesOnce(rows, sink); });
}

absl::Status GramCall::TilesOnce(const Rows& rows, const GramStream::Sink& sink) {
  const size_t count = rows.values / rows.columns;
  const size_t step = RowsPerBatch(rows);
  entries_done_ = 0;
  // With no rows there is still one batch, so that the server checks the encoding.
  size_t first = 0;
  do {
    const size_t size = std::min(step, count - first);
    const Part part = {SliceOf(rows, first, size), first, single_ && first + size == count};
    const absl::Status status = Persist(part, sink, count * ColumnsFor(count));
    header_.set_id(header_.id() + 1);
    ABSL_RETURN_IF_ERROR(status);
    first += size;
  } while (first < count);
  return absl::OkStatus();
}

absl::Status GramCall::Persist(const Part& part, const GramStream::Sink& sink, uint64_t total) {
  const uint64_t before = entries_done_;
  for (Backoff backoff(session_->endpoint()->options().retries);;) {
    entries_done_ = before;
    unheard_ = false;
    absl::Status of_sink;
    absl::Status status = Exchange(part, [&](const GramTile& tile) {
      of_sink = sink(tile);
      entries_done_ += tile.entries.rows() * tile.entries.columns() * (tile.mirrored ? 2 : 1);
      if (options_.progress && entries_done_ > entries_reported_)
        options_.progress(entries_reported_ = entries_done_, total);
      return of_sink;
    });
    if (!of_sink.ok() || absl::Now() >= deadline_) return status;
    if (!unheard_ && !backoff.PauseToRetry(status, deadline_)) return status;
    // The other links may be as dead as this one was.
    link_.reset();
    session_->idle_gram_links().Clear("");
  }
}

absl::Status GramCall::Exchange(const Part& part, const GramStream::Sink& sink) {
  if (link_ == nullptr || !link_->IsUp()) {
    link_ = session_->idle_gram_links().Take({.device = options_.device});
    if (link_ == nullptr)
      link_ = std::make_shared<GramLink>(session_->endpoint(), session_->CallExpiry());
    streaming_ = reference_sent_ = false;
  }
  // A link that is left halfway through a batch can't be used again.
  link_->answered = false;
  const absl::Cleanup drop = [&] {
    if (!link_->answered) link_.reset();
  };
  response_.Clear();
  next_reply_ = 0;
  // Nothing but an error comes back before the last row is in, so this needn't read meanwhile.
  const bool sends_reference = options_.against && !reference_sent_;
  if (sends_reference) {
    ABSL_RETURN_IF_ERROR(Send({*options_.against}, v1::ROLE_REFERENCE));
  }
  ABSL_RETURN_IF_ERROR(Send(part, options_.against ? v1::ROLE_QUERY : v1::ROLE_SYMMETRIC));
  ABSL_ASSIGN_OR_RETURN(auto of_reference, sends_reference ? TakeReplies({}, sink) : Answer{});
  ABSL_ASSIGN_OR_RETURN(auto of_part, TakeReplies(part, sink));
  link_->answered = true;
  reference_sent_ = streaming_ && of_reference.status.ok();
  if (of_reference.status.ok()) return of_part.status;
  return WithMessage(of_reference.status, absl::StrCat("against: ", of_reference.status.message()));
}

absl::Status GramCall::Send(const Part& part, v1::Role role) {
  const Rows& rows = part.rows;
  v1::GramRequest request;
  if (!std::exchange(streaming_, !part.last)) request.mutable_route()->set_device(options_.device);
  absl::Status defined;
  link_->circuits.Complete(circuit_.get(), [&](v1::Definition piece) {
    *request.mutable_definition() = std::move(piece);
    defined = link_->Write(std::exchange(request, {}), deadline_);
    return defined.ok();
  });
  ABSL_RETURN_IF_ERROR(defined);
  v1::Batch& header = *request.add_batches() = header_;
  header.set_role(role);
  header.set_first_row(part.first_row);
  header.set_rows(rows.values / rows.columns);
  header.set_columns(rows.columns);
  header.set_input_type(static_cast<v1::DataType>(rows.type));
  std::string_view rest(static_cast<const char*>(rows.data), rows.values * SizeOf(rows.type));
  if (header.ByteSizeLong() > kMaxHeaderBytes && !rest.empty()) {
    ABSL_RETURN_IF_ERROR(link_->Write(std::exchange(request, {}), deadline_));
  }
  do {
    request.set_data(absl::Cord(std::string(rest.substr(0, kChunkBytes))));
    rest.remove_prefix(request.data().size());
    request.set_then_idle(part.last && rest.empty());
    ABSL_RETURN_IF_ERROR(link_->Write(request, deadline_));
    request.Clear();
  } while (!rest.empty());
  return absl::OkStatus();
}

absl::Status GramCall::NextResponse() {
  ABSL_ASSIGN_OR_RETURN(auto more, link_->Read(response_, deadline_));
  next_reply_ = 0;
  if (more) {
    link_->kept = false;
    return absl::OkStatus();
  }
  const absl::Status status = link_->Finish();
  unheard_ = link_->kept && IsRefusal(status);
  return status.ok() ? StreamEnded() : status;
}

absl::StatusOr<GramCall::Answer> GramCall::TakeReplies(const Part& part,
                                                       const GramStream::Sink& sink) {
  while (true) {
    while (next_reply_ == response_.replies_size()) ABSL_RETURN_IF_ERROR(NextResponse());
    const v1::Reply reply = response_.replies(next_reply_++);
    if (reply.batch_id() != header_.id()) return Garbled();
    if (!reply.has_tile()) return reply.has_error() ? Answer{StatusOf(reply.error())} : Answer{};
    ABSL_ASSIGN_OR_RETURN(auto tile, TakeTile(part, reply.tile()));
    ABSL_RETURN_IF_ERROR(sink(tile));
  }
}

absl::StatusOr<GramTile> GramCall::TakeTile(const Part& part, const v1::Tile& place) {
  const size_t rows = part.rows.values / std::max<size_t>(part.rows.columns, 1);
  const size_t columns = ColumnsFor(rows);
  if (place.rows() > rows || place.row() > rows - place.rows() || place.columns() > columns ||
      place.column() > columns - place.columns()) {
    return Garbled();
  }
  ABSL_ASSIGN_OR_RETURN(
      auto entries,
      Storage::OnHeap(session_->heap(), {place.rows(), place.columns(), entry_type()}));
  absl::Span<char> unfilled(static_cast<char*>(entries.data()), entries.bytes());
  while (true) {
    if (response_.data().size() > unfilled.size() || next_reply_ < response_.replies_size())
      return Garbled();
    unfilled.remove_prefix(absl::CopyCordToSpan(response_.data(), unfilled));
    if (unfilled.empty()) break;
    ABSL_RETURN_IF_ERROR(NextResponse());
  }
  return GramTile{part.first_row + place.row(), place.column(), entries,
                  !options_.against && place.row() != place.column()};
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
