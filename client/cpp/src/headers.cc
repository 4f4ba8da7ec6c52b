#include "client/cpp/src/headers.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "client/cpp/src/session.h"

namespace ketstream::client {
namespace {

static_assert(static_cast<int>(DataType::kFloat32) == v1::DATA_TYPE_FLOAT32 &&
              static_cast<int>(DataType::kComplex128) == v1::DATA_TYPE_COMPLEX128);

v1::Encoding MessageOf(const Encoding& encoding) {
  v1::Encoding message;
  message.set_name(encoding.name);
  message.set_qubits(encoding.qubits);
  if (encoding.circuit) {
    if (encoding.qubits == 0) message.set_qubits(encoding.circuit->qubits());
    message.set_circuit_number(Definition::Of(encoding)->number());
  }
  if (encoding.pad_with) {
    message.mutable_pad_with()->set_real(encoding.pad_with->real());
    message.mutable_pad_with()->set_imag(encoding.pad_with->imag());
  }
  if (encoding.rotation) message.set_rotation(*encoding.rotation);
  if (encoding.reps) message.set_reps(*encoding.reps);
  if (encoding.alpha) message.set_alpha(*encoding.alpha);
  if (!encoding.entanglement) return message;
  v1::Entanglement& entanglement = *message.mutable_entanglement();
  if (const auto* name = std::get_if<std::string>(&*encoding.entanglement)) {
    entanglement.set_name(*name);
    return message;
  }
  for (const auto& [first, second] : std::get<Encoding::Pairs>(*encoding.entanglement)) {
    v1::Pair& pair = *entanglement.add_pairs();
    pair.set_first(first);
    pair.set_second(second);
  }
  return message;
}

// An operation with real results, whose role and columns are yet to be set.
Operation WithEncoding(const Encoding& encoding, DataType output_type) {
  Operation operation = {
      .circuit = Definition::Of(encoding),
      .result_type = output_type == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64};
  v1::Batch& header = operation.header;
  *header.mutable_encoding() = MessageOf(encoding);
  header.mutable_weights()->Assign(encoding.weights.begin(), encoding.weights.end());
  header.set_output_type(static_cast<v1::DataType>(output_type));
  return operation;
}

}  // namespace

absl::StatusOr<Operation> Operation::Of(const Encoding& encoding, const StreamOptions& options) {
  Operation operation = WithEncoding(encoding, options.output_type);
  v1::Batch& header = operation.header;
  header.set_traceparent(options.traceparent);
  for (const Observable& each : options.observables) {
    header.set_role(v1::ROLE_EXPECT);
    v1::Observable& observable = *header.add_observables();
    for (const auto& [paulis, qubits, coefficient] : each) {
      v1::PauliTerm& term = *observable.add_terms();
      term.set_paulis(paulis);
      term.mutable_qubits()->Assign(qubits.begin(), qubits.end());
      term.set_coefficient(coefficient);
    }
  }
  operation.result_columns = options.observables.size();
  if (!options.observables.empty() && options.probabilities_of)
    return absl::InvalidArgumentError("set observables or probabilities_of, not both");
  if (!options.observables.empty()) return operation;
  // The client sizes the results, so it can't leave this to the server.
  const int qubits = header.encoding().qubits();
  if (qubits < 1 || qubits > 30)
    return absl::InvalidArgumentError(absl::StrCat("qubits must be 1 to 30, not ", qubits));
  operation.result_columns = size_t{1} << qubits;
  if (const auto& of = options.probabilities_of) {
    if (std::ssize(*of) > qubits)
      return absl::InvalidArgumentError(
          absl::StrCat("it measures ", of->size(), " of only ", qubits, " qubits"));
    operation.As(v1::ROLE_PROBABILITIES, "probabilities");
    header.mutable_measured_qubits()->Assign(of->begin(), of->end());
    if (!of->empty()) operation.result_columns = size_t{1} << of->size();
  } else {
    operation.result_type = options.output_type;
  }
  return operation;
}

absl::Status Operation::SetShots(const Shots& shots) {
  // The client sizes the samples, so it can't leave this to the server.
  constexpr uint64_t kMaxShots = 100'000'000;
  if (shots.count < 1 || shots.count > kMaxShots) {
    return absl::InvalidArgumentError(
        absl::StrCat("there must be 1 to ", kMaxShots, " shots, not ", shots.count));
  }
  header.set_shots(shots.count);
  std::random_device source;
  header.set_seed(shots.seed ? *shots.seed : std::uniform_int_distribution<uint64_t>()(source));
  return absl::OkStatus();
}

size_t RowsPerBatch(const BatchLimits& limits, uint64_t row_bytes, uint64_t host_bytes) {
  // Half leaves room for the server's rounding and scratch memory.
  const uint64_t room = std::min(limits.bytes / 2, uint64_t{256} << 20U);
  const uint64_t count = std::min(
      {(uint64_t{16} << 20U) / std::max<uint64_t>(host_bytes, 1), room / row_bytes, limits.rows});
  return std::max<uint64_t>(count, 1);
}

Operation Operation::OfGram(const Encoding& encoding, DataType output_type,
                            std::optional<Array> reference) {
  Operation operation = WithEncoding(encoding, output_type);
  operation.header.set_role(reference ? v1::ROLE_QUERY : v1::ROLE_SYMMETRIC);
  operation.result_columns = reference ? reference->rows() : 0;
  operation.reference = std::move(reference);
  return operation;
}

Rows SliceOf(const Rows& rows, size_t first, size_t count) {
  Rows slice = rows;
  slice.data = static_cast<const std::byte*>(rows.data) + first * rows.columns * SizeOf(rows.type);
  slice.values = count * rows.columns;
  return slice;
}

absl::StatusOr<size_t> CountRows(const Rows& rows) {
  if (rows.columns > 0 && rows.values % rows.columns == 0) return rows.values / rows.columns;
  return absl::InvalidArgumentError(
      absl::StrCat(rows.values, " values don't make whole rows of ", rows.columns));
}

}  // namespace ketstream::client
