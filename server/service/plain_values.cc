#include "server/service/plain_values.h"

#include <complex>
#include <format>
#include <vector>

#include "common/error.h"
#include "server/service/limits.h"

namespace ketstream::server {

absl::StatusOr<v1::EncodeRequest> RequestOf(const v1::EncodeValuesRequest& values) {
  const auto& rows = values.rows();
  if (rows.empty()) return Error(Cause::kBadShape, "there are no rows");
  // A number of qubits out of range is the plan's to refuse.
  const v1::Encoding& encoding = values.encoding();
  const int qubits = encoding.has_circuit() ? encoding.circuit().qubits() : encoding.qubits();
  if (qubits > 0 && qubits <= kernels::kMaxQubits) {
    const uint64_t amplitudes = static_cast<uint64_t>(rows.size()) << qubits;
    if (amplitudes > kMaxPlainAmplitudes) {
      return Error({.cause = Cause::kTooLarge,
                    .bytes_needed = amplitudes * sizeof(std::complex<double>),
                    .bytes_limit = kMaxPlainAmplitudes * sizeof(std::complex<double>)},
                   std::format("the states have {} amplitudes, and EncodeValues returns {} at "
                               "most; use Encode",
                               amplitudes, kMaxPlainAmplitudes));
    }
  }
  const int columns = rows[0].real_size();
  const bool complex =
      std::ranges::any_of(rows, [](const auto& row) { return !row.imag().empty(); });
  std::vector<double> numbers;
  for (int i = 0; i < rows.size(); ++i) {
    const v1::Vector& row = rows[i];
    if (row.real_size() != columns || (!row.imag().empty() && row.imag_size() != columns)) {
      return Error({.cause = Cause::kBadShape, .row = i},
                   std::format("row {} has {} real and {} imaginary parts, but row 0 has {} values",
                               i, row.real_size(), row.imag_size(), columns));
    }
    for (int j = 0; j < columns; ++j) {
      numbers.push_back(row.real(j));
      if (complex) numbers.push_back(row.imag().empty() ? 0 : row.imag(j));
    }
  }
  v1::EncodeRequest request;
  request.mutable_route()->set_device(values.device());
  v1::Batch& batch = *request.add_batches();
  *batch.mutable_encoding() = encoding;
  *batch.mutable_weights() = values.weights();
  batch.set_rows(rows.size());
  batch.set_columns(columns);
  batch.set_input_type(complex ? v1::DATA_TYPE_COMPLEX128 : v1::DATA_TYPE_FLOAT64);
  request.set_data(std::string_view(reinterpret_cast<const char*>(numbers.data()),
                                    numbers.size() * sizeof(double)));
  return request;
}

void AddStates(const absl::Cord& states, int rows, v1::EncodeValuesResponse& response) {
  std::vector<std::complex<double>> amplitudes(states.size() / sizeof(std::complex<double>));
  std::ignore =
      absl::CopyCordToSpan(states, {reinterpret_cast<char*>(amplitudes.data()), states.size()});
  v1::Vector* state = nullptr;
  for (size_t i = 0; i < amplitudes.size(); ++i) {
    if (i % (amplitudes.size() / rows) == 0) state = response.add_states();
    state->add_real(amplitudes[i].real());
    state->add_imag(amplitudes[i].imag());
  }
}

}  // namespace ketstream::server
