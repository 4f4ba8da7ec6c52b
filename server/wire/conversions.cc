#include "server/wire/conversions.h"

#include <random>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/error.h"
#include "kernels/operations/expectations/observables.h"
#include "kernels/operations/registry.h"

namespace ketstream::server {
namespace {

using kernels::ScalarType;

absl::StatusOr<ScalarType> TypeOf(v1::DataType type, ScalarType unspecified) {
  // In the order of the protocol's numbers.
  const std::array types = {unspecified,        ScalarType::kFloat32,   ScalarType::kFloat64,
                            ScalarType::kInt64, ScalarType::kComplex64, ScalarType::kComplex128};
  static_assert(v1::DataType_ARRAYSIZE == types.size());
  if (v1::DataType_IsValid(type)) return types.at(type);
  return Error(Cause::kBadShape, absl::StrCat("unknown data type ", type));
}

absl::StatusOr<kernels::MatrixFactor> FactorOf(const v1::Matrix& matrix) {
  static_assert(v1::MatrixForm_MAX == static_cast<int>(kernels::MatrixForm::kSpectral));
  if (!v1::MatrixForm_IsValid(matrix.form()))
    return Error(Cause::kBadObservable, absl::StrCat("unknown form of matrix ", matrix.form()));
  return kernels::MatrixFactor{static_cast<kernels::MatrixForm>(matrix.form()),
                               {matrix.qubits().begin(), matrix.qubits().end()},
                               matrix.offset(),
                               matrix.entries(),
                               matrix.longest_row(),
                               {matrix.least(), matrix.most()}};
}

void Set(const Bytes& bytes, v1::Memory* memory) {
  memory->set_host(bytes.host);
  memory->set_device(bytes.device);
}

}  // namespace

absl::StatusOr<kernels::Options> OptionsOf(const v1::Encoding& encoding) {
  kernels::Options options;
  if (encoding.has_pad_with()) {
    options.pad_with.emplace(encoding.pad_with().real(), encoding.pad_with().imag());
  }
  if (encoding.has_rotation()) options.rotation = encoding.rotation();
  if (encoding.has_reps()) options.reps = encoding.reps();
  if (encoding.has_alpha()) options.alpha = encoding.alpha();
  if (!encoding.has_entanglement()) return options;

  const v1::Entanglement& entanglement = encoding.entanglement();
  if (entanglement.has_name()) {
    if (!entanglement.pairs().empty()) {
      return Error(Cause::kBadEncoding, "entanglement has both a name and pairs");
    }
    options.entanglement = entanglement.name();
    return options;
  }
  kernels::Pairs pairs;
  for (const v1::Pair& pair : entanglement.pairs()) pairs.emplace_back(pair.first(), pair.second());
  options.entanglement = std::move(pairs);
  return options;
}

const kernels::Operation* OperationOf(v1::Role role) {
  namespace operations = kernels::operations;
  switch (role) {
    case v1::ROLE_UNSPECIFIED:
      return &operations::kStates;
    case v1::ROLE_EXPECT:
      return &operations::kExpectations;
    case v1::ROLE_GRADIENT:
      return &operations::kGradient;
    case v1::ROLE_EXPLAIN:
      return &operations::kExplain;
    case v1::ROLE_PROBABILITIES:
      return &operations::kProbabilities;
    case v1::ROLE_PROBABILITY_GRADIENT:
      return &operations::kProbabilityGradient;
    case v1::ROLE_VARIANCE:
      return &operations::kVariances;
    case v1::ROLE_JACOBIAN:
      return &operations::kJacobian;
    case v1::ROLE_PROBABILITY_JACOBIAN:
      return &operations::kProbabilityJacobian;
    case v1::ROLE_SAMPLE:
      return &operations::kSamples;
    case v1::ROLE_ESTIMATE:
      return &operations::kEstimates;
    case v1::ROLE_REFERENCE:
    case v1::ROLE_QUERY:
    case v1::ROLE_SYMMETRIC:
      return &operations::kGram;
    // Protocol Buffers adds these two.
    case v1::Role_INT_MIN_SENTINEL_DO_NOT_USE_:
    case v1::Role_INT_MAX_SENTINEL_DO_NOT_USE_:
      break;
  }
  return nullptr;
}

kernels::CompileFor UseOf(const v1::Batch& batch) {
  const kernels::Operation* operation = OperationOf(batch.role());
  return operation != nullptr ? operation->use : kernels::CompileFor();
}

uint64_t CompiledColumns(const v1::Batch& batch) {
  return UseOf(batch).fixes_columns() ? batch.columns() : 0;
}

absl::StatusOr<kernels::Request> RequestOf(const v1::Batch& batch) {
  ABSL_ASSIGN_OR_RETURN(auto options, OptionsOf(batch.encoding()));
  return kernels::Request{.encoding = batch.encoding().name(),
                          .qubits = batch.encoding().qubits(),
                          .columns = CompiledColumns(batch),
                          .options = std::move(options),
                          .use = UseOf(batch)};
}

absl::StatusOr<kernels::Request> RowsOf(const v1::Batch& batch) {
  ABSL_ASSIGN_OR_RETURN(auto input, TypeOf(batch.input_type(), ScalarType::kFloat64));
  ABSL_ASSIGN_OR_RETURN(auto output, TypeOf(batch.output_type(), ScalarType::kComplex128));
  return kernels::Request{.rows = batch.rows(),
                          .columns = batch.columns(),
                          .input = input,
                          .output = output,
                          .weights = {batch.weights().begin(), batch.weights().end()}};
}

absl::StatusOr<kernels::Arguments> ArgumentsOf(const v1::Batch& batch) {
  kernels::Arguments arguments = {
      .row_gradient = batch.row_gradient(),
      .measured_qubits = {batch.measured_qubits().begin(), batch.measured_qubits().end()},
      .disassemble = batch.disassemble(),
      .keeps_rows = batch.role() == v1::ROLE_REFERENCE,
      .matrix_values = batch.matrix_values(),
      .moments = batch.moments(),
      .shots = batch.shots(),
      .seed = batch.seed()};
  for (const v1::Observable& each : batch.observables()) {
    auto& observable = arguments.observables.emplace_back();
    for (const v1::PauliTerm& term : each.terms()) {
      observable.push_back({term.has_coefficient() ? term.coefficient() : 1,
                            term.paulis(),
                            {term.qubits().begin(), term.qubits().end()}});
      if (!term.has_matrix()) continue;
      ABSL_ASSIGN_OR_RETURN(observable.back().matrix, FactorOf(term.matrix()));
    }
  }
  return arguments;
}

absl::StatusOr<RegionKind> KindOf(v1::RegionKind kind) {
  switch (kind) {
    case v1::REGION_KIND_DEVICE_IPC_HANDLE:
      return RegionKind::kDeviceIpcHandle;
    case v1::REGION_KIND_DEVICE_DESCRIPTOR:
      return RegionKind::kDeviceDescriptor;
    case v1::REGION_KIND_HOST_DESCRIPTOR:
      return RegionKind::kHostDescriptor;
    default:
      return Error(Cause::kBadPlace, absl::StrCat("unknown region kind ", kind));
  }
}

v1::Tile TileOf(const kernels::Rectangle& place) {
  v1::Tile tile;
  tile.set_row(place.row);
  tile.set_column(place.column);
  tile.set_rows(place.rows);
  tile.set_columns(place.columns);
  return tile;
}

v1::Error ErrorOf(const absl::Status& status) {
  const ErrorDetails details = DetailsOf(status);
  v1::Error error;
  error.set_code(status.raw_code());
  error.set_message(status.message());
  error.set_cause(NameOf(details.cause));
  if (details.row) error.set_row(*details.row);
  if (details.column) error.set_column(*details.column);
  if (details.bytes_needed) error.set_bytes_needed(*details.bytes_needed);
  if (details.bytes_limit) error.set_bytes_limit(*details.bytes_limit);
  return error;
}

void WriteProgramKey(const v1::Batch& batch, std::string& key) {
  // What the encoding is compiled for, padded past a digest's length, and then the encoding.
  const std::array<uint64_t, 5> use = {static_cast<uint64_t>(UseOf(batch).reads),
                                       CompiledColumns(batch), UseOf(batch).gradient ? 1U : 0U};
  key.assign(reinterpret_cast<const char*>(use.data()), sizeof(use));
  CHECK(batch.encoding().AppendToString(&key));
}

v1::Device DescriptionOf(const DeviceInfo& info, const EngineOptions& options) {
  v1::Device device;
  device.set_name(options.name);
  device.set_model(info.model);
  device.set_uuid(info.uuid);
  Set(options.memory.total, device.mutable_budget());
  Set(options.memory.batch, device.mutable_batch_limit());
  Set(options.workspace_limit, device.mutable_workspace_limit());
  return device;
}

v1::DescribeResponse DescriptionOf(const kernels::PlanLimits& limits) {
  v1::DescribeResponse response;
  static const uint64_t kInstance = uint64_t{std::random_device()()} << 1U | 1U;
  response.set_instance(kInstance);
  response.set_version(KETSTREAM_VERSION);
  for (const kernels::Encoding& encoding : kernels::Encodings()) {
    v1::EncodingInfo& info = *response.add_encodings();
    info.set_name(encoding.name);
    info.set_equals(encoding.equals);
    info.set_row(Describe(encoding.row_length));
    for (const std::string_view option : OptionNames(encoding.defaults)) info.add_options(option);
    info.set_min_qubits(encoding.min_qubits);
    info.set_max_qubits(kernels::kMaxQubits);
    info.set_max_gram_qubits(encoding.max_gram_qubits);
    info.set_max_expect_qubits(encoding.max_expect_qubits);
  }
  for (const kernels::Operation* each : kernels::operations::kAll)
    response.add_operations(each->name);
  v1::Limits& stated = *response.mutable_limits();
  stated.set_max_rows(limits.max_rows);
  stated.set_max_reps(limits.max_reps);
  stated.set_max_pairs(limits.max_pairs);
  stated.set_max_gates(kernels::circuit::kMaxGates);
  stated.set_max_nodes(kernels::circuit::kMaxNodes);
  stated.set_max_weights(kernels::circuit::kMaxWeights);
  stated.set_max_circuit_bytes(kMaxCircuitBytes);
  stated.set_max_pauli_terms(kernels::kMaxPauliTerms);
  return response;
}

}  // namespace ketstream::server
