#include "server/service/plain_values.h"

#include <complex>
#include <cstring>
#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "server/service/limits.h"

namespace ketstream::server {
namespace {

using kernels::ScalarType;
using Vectors = google::protobuf::RepeatedPtrField<v1::Vector>;

bool HasImaginaryParts(const Vectors& rows) {
  return std::ranges::any_of(rows, [](const auto& row) { return !row.imag().empty(); });
}

// Adds an array to a batch's input, where each starts at a multiple of two numbers.
absl::Status Append(const Vectors& rows, std::string_view what, bool is_complex,
                    std::vector<double>& input) {
  if (!rows.empty()) input.resize(RoundUp(input.size(), 2));
  for (int i = 0; i < rows.size(); ++i) {
    const v1::Vector& row = rows[i];
    const int columns = rows[0].real_size();
    if (row.real_size() != columns || (!row.imag().empty() && row.imag_size() != columns)) {
      return Error({.cause = Cause::kBadShape, .row = i},
                   std::format("{} {} has {} real and {} imaginary parts, but {} 0 has {} values",
                               what, i, row.real_size(), row.imag_size(), what, columns));
    }
    for (int j = 0; j < columns; ++j) {
      input.push_back(row.real(j));
      if (is_complex) input.push_back(row.imag().empty() ? 0 : row.imag(j));
    }
  }
  return absl::OkStatus();
}

// A request whose batch has these rows, and as yet no data.
v1::EncodeRequest HeaderOf(const v1::EncodeValuesRequest& values, const Vectors& rows,
                           bool is_complex) {
  v1::EncodeRequest request;
  request.mutable_route()->set_device(values.device());
  v1::Batch& batch = *request.add_batches();
  *batch.mutable_encoding() = values.encoding();
  *batch.mutable_weights() = values.weights();
  *batch.mutable_observables() = values.observables();
  *batch.mutable_measured_qubits() = values.measured_qubits();
  batch.set_role(values.role());
  batch.set_row_gradient(values.row_gradient());
  batch.set_disassemble(values.disassemble());
  batch.set_moments(values.moments());
  batch.set_shots(values.shots());
  batch.set_seed(values.seed());
  batch.set_matrix_values(values.matrices_size());
  batch.set_rows(rows.size());
  batch.set_columns(rows.empty() ? values.encoding().circuit().inputs() : rows[0].real_size());
  batch.set_input_type(is_complex ? v1::DATA_TYPE_COMPLEX128 : v1::DATA_TYPE_FLOAT64);
  return request;
}

void SetData(const std::vector<double>& input, v1::EncodeRequest& request) {
  request.set_data(
      std::string_view(reinterpret_cast<const char*>(input.data()), input.size() * sizeof(double)));
}

absl::Status CheckFields(const v1::EncodeValuesRequest& values) {
  const v1::Role role = values.role();
  if (values.rows().empty() && role != v1::ROLE_EXPLAIN)
    return Error(Cause::kBadShape, "there are no rows");
  if (role == v1::ROLE_REFERENCE || (role == v1::ROLE_QUERY) == values.against().empty())
    return Error(Cause::kBadShape, "a reference's rows go in `against`, with ROLE_QUERY");
  const bool is_gradient = role == v1::ROLE_GRADIENT || role == v1::ROLE_PROBABILITY_GRADIENT;
  if (values.cotangents_size() != (is_gradient ? values.rows_size() : 0)) {
    return Error(
        Cause::kBadShape,
        std::format("there are {} cotangents; a gradient takes one for each row, and other "
                    "roles take none",
                    values.cotangents_size()));
  }
  return absl::OkStatus();
}

template <typename Number>
Number ReadAt(const char* address) {
  Number value;
  std::memcpy(&value, address, sizeof(value));
  return value;
}

void AddVectors(const char* next, const kernels::NamedArray& array, Vectors& vectors) {
  for (int64_t row = 0; row < array.rows && array.columns > 0; ++row) {
    v1::Vector& vector = *vectors.Add();
    for (int64_t column = 0; column < array.columns; ++column, next += SizeOf(array.type)) {
      vector.add_real(array.type == ScalarType::kInt64 ? static_cast<double>(ReadAt<int64_t>(next))
                                                       : ReadAt<double>(next));
      if (IsComplex(array.type)) vector.add_imag(ReadAt<double>(next + sizeof(double)));
    }
  }
}

}  // namespace

absl::StatusOr<std::deque<v1::EncodeRequest>> RequestsOf(const v1::EncodeValuesRequest& values) {
  ABSL_RETURN_IF_ERROR(CheckFields(values));
  const bool is_complex = HasImaginaryParts(values.rows()) || HasImaginaryParts(values.against());
  std::deque<v1::EncodeRequest> requests;
  std::vector<double> input;
  if (!values.against().empty()) {
    v1::EncodeRequest& reference =
        requests.emplace_back(HeaderOf(values, values.against(), is_complex));
    reference.mutable_batches(0)->set_role(v1::ROLE_REFERENCE);
    ABSL_RETURN_IF_ERROR(Append(values.against(), "against's row", is_complex, input));
    SetData(std::exchange(input, {}), reference);
  }
  ABSL_RETURN_IF_ERROR(Append(values.rows(), "row", is_complex, input));
  const bool are_of_states = values.role() == v1::ROLE_GRADIENT && values.observables().empty();
  if (!are_of_states && HasImaginaryParts(values.cotangents()))
    return Error(Cause::kBadShape, "only the cotangents of states have imaginary parts");
  ABSL_RETURN_IF_ERROR(Append(values.cotangents(), "cotangent", are_of_states, input));
  if (!values.matrices().empty()) input.resize(RoundUp(input.size(), 2));
  input.insert(input.end(), values.matrices().begin(), values.matrices().end());
  SetData(input, requests.emplace_back(HeaderOf(values, values.rows(), is_complex)));
  return requests;
}

absl::Status PlainResult::Expect(const kernels::Task& task) {
  for (const kernels::NamedArray& each : task.inputs.arrays) {
    if (each.name != "cotangents" || each.columns == cotangent_values_) continue;
    return Error(Cause::kBadShape, std::format("a cotangent must have {} values, not {}",
                                               each.columns, cotangent_values_));
  }
  constexpr uint64_t kLimit = kMaxPlainAmplitudes * sizeof(std::complex<double>);
  const kernels::PackedArrays& outputs = outputs_ = task.outputs;
  if (outputs.bytes() <= kLimit) return absl::OkStatus();
  return Error(
      {.cause = Cause::kTooLarge, .bytes_needed = outputs.bytes(), .bytes_limit = kLimit},
      std::format("the result has {} bytes, and EncodeValues returns {} at most, which are "
                  "{} amplitudes; use Encode or Gram",
                  outputs.bytes(), kLimit, kMaxPlainAmplitudes));
}

void PlainResult::Take(const v1::EncodeResponse& response) {
  for (const v1::Reply& reply : response.replies()) {
    device_ = reply.device();
    if (reply.has_error() && !error_) error_ = reply.error();
    if (reply.has_tile()) tiles_.push_back(reply.tile());
  }
  absl::AppendCordToString(response.data(), &data_);
}

std::string PlainResult::Assembled() const {
  if (tiles_.empty()) return data_;
  const uint64_t width = outputs_.arrays.front().columns;
  std::string matrix(outputs_.bytes(), '\0');
  const char* next = data_.data();
  for (const v1::Tile& tile : tiles_) {
    const bool is_mirrored = role_ == v1::ROLE_SYMMETRIC && tile.row() != tile.column();
    for (uint64_t i = tile.row(); i < tile.row() + tile.rows(); ++i) {
      for (uint64_t j = tile.column(); j < tile.column() + tile.columns(); ++j) {
        std::memcpy(&matrix[(i * width + j) * sizeof(double)], next, sizeof(double));
        if (is_mirrored)
          std::memcpy(&matrix[(j * width + i) * sizeof(double)], next, sizeof(double));
        next += sizeof(double);
      }
    }
  }
  return matrix;
}

v1::EncodeValuesResponse PlainResult::Response() const {
  v1::EncodeValuesResponse response;
  response.set_device(device_);
  const std::string bytes = Assembled();
  if (role_ == v1::ROLE_EXPLAIN) response.set_text(bytes);
  const bool has_derivatives = role_ == v1::ROLE_GRADIENT || role_ == v1::ROLE_JACOBIAN ||
                               role_ == v1::ROLE_PROBABILITY_GRADIENT ||
                               role_ == v1::ROLE_PROBABILITY_JACOBIAN;
  Vectors* first =
      role_ == v1::ROLE_UNSPECIFIED ? response.mutable_states() : response.mutable_values();
  if (has_derivatives) first = response.mutable_by_weights();
  for (size_t i = 0; i < outputs_.arrays.size(); ++i) {
    AddVectors(bytes.data() + outputs_.OffsetOf(i), outputs_.arrays[i],
               i == 0 ? *first : *response.mutable_by_rows());
  }
  return response;
}

}  // namespace ketstream::server
