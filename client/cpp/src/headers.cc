#include "client/cpp/src/headers.h"

#include "absl/strings/str_cat.h"
#include "client/cpp/src/definition.h"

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

}  // namespace

v1::Batch HeaderOf(const Encoding& encoding, DataType output_type) {
  v1::Batch header;
  *header.mutable_encoding() = MessageOf(encoding);
  header.mutable_weights()->Assign(encoding.weights.begin(), encoding.weights.end());
  header.set_output_type(static_cast<v1::DataType>(output_type));
  return header;
}

v1::Batch HeaderOf(const Encoding& encoding, const StreamOptions& options) {
  v1::Batch header = HeaderOf(encoding, options.output_type);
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
  return header;
}

Layout ResultOf(size_t rows, int qubits, const StreamOptions& options) {
  if (options.observables.empty()) return {rows, size_t{1} << qubits, options.output_type};
  return {rows, options.observables.size(),
          options.output_type == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64};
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
