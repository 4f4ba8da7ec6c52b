#include "server/wire/circuit.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <format>

#include "absl/base/no_destructor.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "common/error.h"
#include "kernels/circuit/check.h"
#include "kernels/encodings/program.h"
#include "ketstream/v1/encoder.pb.h"

namespace ketstream::server {
namespace {

namespace circuit = kernels::circuit;

absl::Status CheckCounts(std::string_view serialized, uint64_t memory) {
  using google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(serialized.data()),
                                               static_cast<int>(serialized.size()));
  uint64_t gates = 0;
  uint64_t nodes = 0;
  for (uint32_t tag = input.ReadTag(); tag != 0 && WireFormatLite::SkipField(&input, tag);
       tag = input.ReadTag()) {
    gates += WireFormatLite::GetTagFieldNumber(tag) == v1::Circuit::kGatesFieldNumber ? 1 : 0;
    nodes += WireFormatLite::GetTagFieldNumber(tag) == v1::Circuit::kNodesFieldNumber ? 1 : 0;
  }
  ABSL_RETURN_IF_ERROR(circuit::CheckCounts(gates, nodes));
  return circuit::Footprint{serialized.size(), gates, nodes}.Within(memory);
}

template <typename Enum>
absl::StatusOr<Enum> Named(std::string_view name, std::string_view what) {
  static const absl::NoDestructor<std::vector<std::string_view>> kNames(circuit::NamesOf<Enum>());
  const std::vector<std::string_view>& names = *kNames;
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Enum>(found - names.begin());
  return absl::InvalidArgumentError(std::format("unknown {} {}; choose one of {}", what,
                                                Quoted(name), absl::StrJoin(names, ", ")));
}

// The checks refuse a list with more numbers than a circuit can have qubits, so no more than one of
// the rest is copied.
template <typename List>
List Listed(const google::protobuf::RepeatedField<uint32_t>& numbers) {
  return {numbers.begin(),
          numbers.begin() + std::min(numbers.size(), kernels::kMaxFactorQubits + 1)};
}

absl::StatusOr<circuit::Gate> GateOf(const v1::Gate& gate) {
  using Qubits = circuit::Gate::Qubits;
  ABSL_ASSIGN_OR_RETURN(auto kind, Named<circuit::Gate::Kind>(gate.kind(), "kind"));
  circuit::Gate out = {.kind = kind,
                       .qubits = Listed<Qubits>(gate.qubits()),
                       .paulis = gate.paulis(),
                       .controls = Listed<Qubits>(gate.controls()),
                       .open_controls = Listed<Qubits>(gate.open_controls()),
                       .label = gate.label()};
  if (gate.has_angle()) out.angle = gate.angle();
  const v1::Vector& matrix = gate.matrix();
  if (!matrix.imag().empty() && matrix.imag_size() != matrix.real_size()) {
    return absl::InvalidArgumentError(std::format("its matrix has {} real and {} imaginary parts",
                                                  matrix.real_size(), matrix.imag_size()));
  }
  for (int i = 0; i < matrix.real_size(); ++i) {
    out.matrix.emplace_back(matrix.real(i), matrix.imag().empty() ? 0 : matrix.imag(i));
  }
  return out;
}

}  // namespace

absl::StatusOr<circuit::Circuit> ParseCircuit(std::string_view serialized, uint64_t memory) {
  ABSL_RETURN_IF_ERROR(CheckCounts(serialized, memory));
  google::protobuf::Arena arena;
  v1::Circuit& message = *google::protobuf::Arena::Create<v1::Circuit>(&arena);
  if (!message.ParseFromString(serialized))
    return Error(Cause::kBadEncoding, "the definition is not a valid circuit");
  if (message.version() > 2) {
    return Error(Cause::kBadEncoding,
                 std::format("the circuit has version {}, and this server reads 1 and 2",
                             message.version()));
  }
  circuit::Circuit out = {.qubits = message.qubits(),
                          .qubit0_is_high = message.qubit0_is_high(),
                          .inputs = message.inputs(),
                          .weights = message.weight_shape().empty() ? 0U : 1U,
                          .text_bytes = serialized.size()};
  for (const uint64_t size : message.weight_shape())
    out.weights = std::min<uint64_t>(out.weights, UINT32_MAX) * size;
  if (message.has_amplitude_start()) {
    const v1::AmplitudeStart& start = message.amplitude_start();
    out.amplitude_pad.emplace(start.pad_with().real(), start.pad_with().imag());
    out.unit_rows = start.unit_rows();
    const uint32_t padded = std::min(start.padded_qubits(), 62U);
    out.start_columns = {start.first_column(), start.in_pairs(), start.columns_after(),
                         padded == 0 ? 0 : int64_t{1} << padded};
  }
  out.nodes.reserve(message.nodes_size());
  for (const v1::Node& node : message.nodes()) {
    const auto function = Named<circuit::Function>(node.function(), "function");
    if (!function.ok()) {
      return Error(Cause::kBadEncoding,
                   std::format("node {}: {}", out.nodes.size(), function.status().message()));
    }
    out.nodes.push_back({*function, node.value(), node.index(),
                         Listed<decltype(circuit::Node::operands)>(node.operands())});
  }
  out.gates.reserve(message.gates_size());
  for (const v1::Gate& each : message.gates()) {
    absl::StatusOr<circuit::Gate> gate = GateOf(each);
    if (!gate.ok()) {
      return Error(Cause::kBadEncoding,
                   std::format("{}: {}", circuit::GateName(out.gates.size(), each.label()),
                               gate.status().message()));
    }
    out.gates.push_back(*std::move(gate));
  }
  return out;
}

}  // namespace ketstream::server
