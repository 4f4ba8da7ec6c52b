// Client::Gradient and Client::Jacobian. Their batches pack two arrays into one run of bytes:
//
//   input     | rows | padding | cotangents, for a gradient |
//   output    | derivatives by the weights | padding | derivatives by the rows |
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/stream_state.h"
#include "common/sizes.h"

namespace ketstream {
namespace client {
namespace {

constexpr uint64_t kPackedAlignment = 16;
// For one row. The client sizes the result, so it can't leave this to the server.
constexpr uint64_t kMaxJacobianEntries = uint64_t{1} << 26U;

uint64_t BytesOf(const Rows& rows) { return rows.values * SizeOf(rows.type); }
uint64_t RowBytesOf(const Array& array) { return array.columns() * SizeOf(array.type()); }

// Every type's size is a multiple of a float's, so a packed run travels as one row of those.
std::vector<float> Packed(const Rows& rows, const Rows& cotangents) {
  const uint64_t second =
      cotangents.values > 0 ? RoundUp(BytesOf(rows), kPackedAlignment) : BytesOf(rows);
  std::vector<float> run((second + BytesOf(cotangents)) / sizeof(float));
  std::memcpy(run.data(), rows.data, BytesOf(rows));
  if (cotangents.values > 0)
    std::memcpy(&run[second / sizeof(float)], cotangents.data, BytesOf(cotangents));
  return run;
}

// For a Jacobian, `cotangents` are empty, and the rows have their own derivatives by the weights.
absl::StatusOr<Derivatives> Differentiate(const std::shared_ptr<Session>& session, const Rows& rows,
                                          const Rows& cotangents, const Operation& operation,
                                          const StreamOptions& options, absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(const size_t count, CountRows(rows));
  const bool is_jacobian = cotangents.columns == 0;
  const size_t outputs = is_jacobian ? operation.result_columns : 1;
  const size_t weights = outputs * operation.header.weights_size();
  Derivatives out;
  ABSL_ASSIGN_OR_RETURN(
      out.rows, Storage::OnHeap(session->heap(), {count, outputs * rows.columns, rows.type}));
  ABSL_ASSIGN_OR_RETURN(
      out.weights,
      Storage::OnHeap(session->heap(), {is_jacobian ? count : 1, weights, DataType::kFloat64}));
  const std::span<double> totals = out.weights.values<double>();
  std::ranges::fill(totals, 0);

  ABSL_ASSIGN_OR_RETURN(auto stream, StreamState::Open(session, operation, options, deadline));
  const uint64_t row_bytes =
      rows.columns * SizeOf(rows.type) + RowBytesOf(out.rows) +
      (is_jacobian ? RowBytesOf(out.weights) : cotangents.columns * SizeOf(cotangents.type));
  const uint64_t sent_bytes =
      rows.columns * SizeOf(rows.type) + cotangents.columns * SizeOf(cotangents.type);
  const size_t step = std::min(RowsPerBatch(session->batch_limits(), row_bytes, row_bytes),
                               session->RowsInCall(operation, sent_bytes));
  for (size_t first = 0; first < count; first += step) {
    const size_t size = std::min(step, count - first);
    const std::span<double> own =
        is_jacobian ? totals.subspan(first * weights, size * weights) : totals;
    const uint64_t second = RoundUp(own.size_bytes(), kPackedAlignment);
    const uint64_t of_rows = size * RowBytesOf(out.rows);
    const std::vector<float> input =
        Packed(SliceOf(rows, first, size), SliceOf(cotangents, first, size));
    ABSL_RETURN_IF_ERROR(
        stream->Send(Rows::Of(input, input.size()),
                     {.first_row = first,
                      .last = first + size == count,
                      .packed = {{{size, rows.columns, rows.type},
                                  {1, (second + of_rows) / sizeof(float), DataType::kFloat32}}}}));
    ABSL_ASSIGN_OR_RETURN(const Array output, stream->Receive(deadline));
    const auto* terms = static_cast<const double*>(output.data());
    for (size_t i = 0; i < own.size(); ++i) own[i] += terms[i];
    std::memcpy(Storage::Slice(out.rows, first, size).data(),
                static_cast<const std::byte*>(output.data()) + second, of_rows);
  }
  return out;
}

absl::StatusOr<Derivatives> Run(const std::shared_ptr<Session>& session, const Rows& rows,
                                const Rows& cotangents, Operation operation,
                                const StreamOptions& options) {
  if (options.gpu || rows.on_gpu || cotangents.on_gpu)
    return absl::InvalidArgumentError("derivatives take and give arrays on the host");
  operation.header.set_row_gradient(true);
  const absl::Time deadline = absl::Now() + options.timeout;
  return session->OnCurrentServer(deadline, [&] {
    return Differentiate(session, rows, cotangents, operation, options, deadline);
  });
}

}  // namespace
}  // namespace client

absl::StatusOr<Derivatives> Client::Gradient(const Rows& rows, const Encoding& encoding,
                                             const Rows& cotangents,
                                             const StreamOptions& options) const {
  ABSL_ASSIGN_OR_RETURN(auto operation, client::Operation::Of(encoding, options));
  ABSL_ASSIGN_OR_RETURN(const size_t count, client::CountRows(rows));
  if (cotangents.type != operation.result_type || cotangents.columns != operation.result_columns ||
      cotangents.values != count * cotangents.columns) {
    return absl::InvalidArgumentError(
        absl::StrCat("the cotangents must have the result's type, and ", count, " rows of ",
                     operation.result_columns));
  }
  options.probabilities_of ? operation.As(v1::ROLE_PROBABILITY_GRADIENT, "probability_gradient")
                           : operation.As(v1::ROLE_GRADIENT, {});
  return client::Run(session_, rows, cotangents, std::move(operation), options);
}

absl::StatusOr<Derivatives> Client::Jacobian(const Rows& rows, const Encoding& encoding,
                                             const StreamOptions& options) const {
  if (options.observables.empty() && !options.probabilities_of)
    return absl::InvalidArgumentError("a Jacobian needs observables or probabilities_of");
  ABSL_ASSIGN_OR_RETURN(auto operation, client::Operation::Of(encoding, options));
  const uint64_t variables = rows.columns + encoding.weights.size();
  if (variables > client::kMaxJacobianEntries / operation.result_columns) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a row's Jacobian has ", operation.result_columns, " outputs by ", variables,
                     " variables, and the limit is ", client::kMaxJacobianEntries, " entries"));
  }
  options.probabilities_of ? operation.As(v1::ROLE_PROBABILITY_JACOBIAN, "probability_jacobian")
                           : operation.As(v1::ROLE_JACOBIAN, "jacobian");
  return client::Run(session_, rows, {}, std::move(operation), options);
}

}  // namespace ketstream
