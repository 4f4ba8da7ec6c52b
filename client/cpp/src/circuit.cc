#include "ketstream/circuit.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <atomic>
#include <cerrno>
#include <fstream>
#include <sstream>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cpp/src/definition.h"

namespace ketstream {

struct Angle::Node {
  std::string function;
  double value = 0;
  uint32_t index = 0;
  std::vector<Angle> operands;
};

Angle::Angle(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}
Angle::Angle(double constant) : Angle(Node{.function = "constant", .value = constant}) {}
Angle Angle::Input(uint32_t index) { return Angle(Node{.function = "input", .index = index}); }
Angle Angle::Weight(uint32_t index) { return Angle(Node{.function = "weight", .index = index}); }
Angle Angle::Of(std::string function, std::vector<Angle> operands) {
  return Angle(Node{.function = std::move(function), .operands = std::move(operands)});
}

namespace client {

// Numbers angles, and gives copies of one the same node.
class NodeTable {
 public:
  explicit NodeTable(v1::Circuit& message) : message_(message) {}

  uint32_t NumberOf(const Angle& angle) {  // NOLINT(misc-no-recursion): as deep as its destructor.
    const Angle::Node* own = angle.node_.get();
    if (const auto found = numbers_.find(own); found != numbers_.end()) return found->second;
    v1::Node node;
    node.set_function(own->function);
    node.set_value(own->value);
    node.set_index(own->index);
    for (const Angle& each : own->operands) node.add_operands(NumberOf(each));
    *message_.add_nodes() = std::move(node);
    return numbers_[own] = message_.nodes_size() - 1;
  }

 private:
  v1::Circuit& message_;
  absl::flat_hash_map<const Angle::Node*, uint32_t> numbers_;
};

namespace {

constexpr uint32_t kVersion = 1;
// Of a circuit whose amplitude start has more than its padding.
constexpr uint32_t kStartVersion = 2;

uint64_t NextSerial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

v1::Circuit MessageOf(const CircuitOptions& options, const std::vector<Gate>& gates) {
  v1::Circuit message;
  message.set_version(kVersion);
  message.set_qubits(options.qubits);
  message.set_qubit0_is_high(options.qubit0_is_high);
  message.set_inputs(options.inputs);
  if (options.weights > 0) message.add_weight_shape(options.weights);
  if (options.amplitude_start) {
    v1::Complex& pad = *message.mutable_amplitude_start()->mutable_pad_with();
    pad.set_real(options.amplitude_start->real());
    pad.set_imag(options.amplitude_start->imag());
  }
  NodeTable nodes(message);
  for (const Gate& gate : gates) {
    v1::Gate& added = *message.add_gates();
    added.set_kind(gate.kind);
    added.mutable_qubits()->Assign(gate.qubits.begin(), gate.qubits.end());
    added.set_paulis(gate.paulis);
    if (gate.angle) added.set_angle(nodes.NumberOf(*gate.angle));
    for (const std::complex<double> entry : gate.matrix) {
      added.mutable_matrix()->add_real(entry.real());
      added.mutable_matrix()->add_imag(entry.imag());
    }
    added.mutable_controls()->Assign(gate.controls.begin(), gate.controls.end());
    added.mutable_open_controls()->Assign(gate.open_controls.begin(), gate.open_controls.end());
    added.set_label(gate.label);
  }
  return message;
}

absl::StatusOr<v1::Circuit> Parsed(const Definition& definition) {
  v1::Circuit message;
  if (message.ParseFromString(definition.serialized)) return message;
  return absl::InvalidArgumentError("the circuit has text that is not UTF-8");
}

// NOLINTNEXTLINE(misc-no-recursion): the parser has limited the depth.
absl::Status RefuseNulls(const google::protobuf::Value& value, std::string_view name) {
  if (value.has_null_value())
    return absl::InvalidArgumentError(absl::StrCat(name, " can't be null"));
  for (const auto& [key, each] : value.struct_value().fields())
    ABSL_RETURN_IF_ERROR(RefuseNulls(each, key));
  for (const auto& each : value.list_value().values())
    ABSL_RETURN_IF_ERROR(RefuseNulls(each, name));
  return absl::OkStatus();
}

}  // namespace

Definition::Definition(const v1::Circuit& message)
    : serial(NextSerial()),
      qubits(message.qubits()),
      inputs(message.inputs()),
      serialized(message.SerializeAsString()) {}

}  // namespace client

Circuit::Circuit(const CircuitOptions& options, const std::vector<Gate>& gates)
    : Circuit(std::make_shared<const client::Definition>(client::MessageOf(options, gates))) {}

absl::StatusOr<Circuit> Circuit::Load(const std::string& path) {
  const std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, absl::StrCat("can't read ", path));
  absl::StatusOr<Circuit> circuit = FromJson((std::ostringstream() << file.rdbuf()).str());
  if (circuit.ok()) return circuit;
  return absl::InvalidArgumentError(absl::StrCat(path, ": ", circuit.status().message()));
}

absl::StatusOr<Circuit> Circuit::FromJson(std::string_view json) {
  v1::Circuit message;
  // Some editors put a byte order mark in front.
  json = absl::StripPrefix(json, "\xEF\xBB\xBF");
  absl::Status parsed = google::protobuf::util::JsonStringToMessage(json, &message);
  // That parser takes null for a field's default, and the last of a repeated name. Parsing into a
  // Value refuses the second, and shows the first.
  google::protobuf::Value plain;
  if (parsed.ok()) parsed = google::protobuf::util::JsonStringToMessage(json, &plain);
  if (parsed.ok()) parsed = client::RefuseNulls(plain, "it");
  if (!parsed.ok())
    return absl::InvalidArgumentError(
        absl::StrCat("it is not a circuit's JSON: ", parsed.message()));
  if (message.version() != client::kVersion && message.version() != client::kStartVersion) {
    return absl::InvalidArgumentError(absl::StrCat("the circuit has version ", message.version(),
                                                   ", and this library reads versions 1 and 2"));
  }
  return Circuit(std::make_shared<const client::Definition>(message));
}

absl::StatusOr<std::string> Circuit::ToJson() const {
  ABSL_ASSIGN_OR_RETURN(const v1::Circuit message, client::Parsed(*definition_));
  std::string json;
  ABSL_RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(
      message, &json, {.add_whitespace = true, .preserve_proto_field_names = true}));
  return json;
}

absl::StatusOr<Circuit> Circuit::WithWeightsInRows() const {
  ABSL_ASSIGN_OR_RETURN(v1::Circuit message, client::Parsed(*definition_));
  uint32_t count = message.weight_shape().empty() ? 0 : 1;
  for (const uint32_t size : message.weight_shape()) count *= size;
  for (v1::Node& node : *message.mutable_nodes()) {
    if (node.function() == "input") node.set_index(count + node.index());
    if (node.function() == "weight") node.set_function("input");
  }
  message.set_inputs(count + message.inputs());
  if (message.has_amplitude_start()) {
    message.set_version(client::kStartVersion);
    message.mutable_amplitude_start()->set_first_column(count +
                                                        message.amplitude_start().first_column());
  }
  message.clear_weight_shape();
  message.clear_weight_arrays();
  message.clear_input_shape();
  return Circuit(std::make_shared<const client::Definition>(message));
}

int Circuit::qubits() const { return definition_->qubits; }
uint32_t Circuit::inputs() const { return definition_->inputs; }

}  // namespace ketstream
