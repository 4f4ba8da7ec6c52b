// A libFuzzer target: circuits, as bytes or drawn, through the parser, the compiler and the CPU
// engine. Each must be refused with a cause of the client's, or give the oracle's state.
#include <fuzzer/FuzzedDataProvider.h>

#include <numeric>

#include "absl/log/check.h"
#include "common/error.h"
#include "ketstream/v1/encoder.pb.h"
#include "server/wire/circuit.h"
#include "tests/support/accuracy.h"
#include "tests/support/backend.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {
namespace {

using Input = FuzzedDataProvider;

// Seldom any other than `sensible`, or no circuit of many gates would be accepted.
uint32_t Mostly(Input& input, uint32_t sensible) {
  return input.ConsumeIntegral<uint8_t>() < 255 ? sensible : input.ConsumeIntegral<uint8_t>();
}

uint32_t Below(Input& input, int count) { return input.ConsumeIntegralInRange(0, count - 1); }

void DrawNode(Input& input, v1::Circuit& circuit) {
  const int earlier = circuit.nodes_size();
  const auto function = static_cast<Function>(Below(
      input, earlier > 0 ? static_cast<int>(kernels::circuit::NamesOf<Function>().size()) : 3));
  v1::Node& node = *circuit.add_nodes();
  node.set_function(NameOf(function));
  node.set_value(input.PickValueInArray<double>({0.3, -1, 0, 2, std::numbers::pi, 1e-320, 1e300}));
  node.set_index(Mostly(input, Below(input, 2)));
  for (int i = 0; i < OperandsOf(function); ++i)
    node.add_operands(Mostly(input, Below(input, earlier)));
}

void DrawGate(Input& input, v1::Circuit& circuit) {
  std::vector<uint32_t> free(circuit.qubits());
  std::iota(free.begin(), free.end(), 0);
  const auto take = [&](uint32_t count, google::protobuf::RepeatedField<uint32_t>* list) {
    for (; count > 0 && !free.empty(); --count, free.pop_back()) {
      std::swap(free.back(), free[Below(input, static_cast<int>(free.size()))]);
      list->Add(Mostly(input, free.back()));
    }
  };
  v1::Gate& gate = *circuit.add_gates();
  const std::string kind =
      input.PickValueInArray({"rotation", "matrix", "phase", "h", "x", "y", "z", "swap"});
  gate.set_kind(kind);
  if (kind == "rotation") take(Below(input, 4), gate.mutable_qubits());
  if (kind != "rotation" && kind != "phase") take(1, gate.mutable_qubits());
  if (kind == "swap" || (kind == "matrix" && input.ConsumeBool())) take(1, gate.mutable_qubits());
  if (kind == "rotation" || kind == "phase")
    gate.set_angle(Mostly(input, Below(input, circuit.nodes_size())));
  for (int i = 0; kind == "rotation" && i < gate.qubits_size(); ++i) {
    gate.mutable_paulis()->push_back("IXYZ"[Below(input, 4)]);
  }
  // A Fourier matrix or the identity, with its rows turned.
  const int size = kind == "matrix" ? 2 * gate.qubits_size() : 0;
  const uint32_t style = size > 0 ? Below(input, 8) : 0;
  for (int i = 0; i < size * size; ++i) {
    const int row = (i / size + static_cast<int>(style)) % size;
    const Value entry =
        style < 4 ? std::polar(1 / std::sqrt(size), 2 * std::numbers::pi * row * (i % size) / size)
                  : Value(0, row == i % size ? 1 : 0);
    gate.mutable_matrix()->add_real(entry.real());
    gate.mutable_matrix()->add_imag(entry.imag());
  }
  take(input.PickValueInArray({0, 0, 0, 1, 1, 2, 4}), gate.mutable_controls());
  take(input.PickValueInArray({0, 0, 0, 0, 1, 4}), gate.mutable_open_controls());
}

std::string Draw(Input& input) {
  v1::Circuit circuit;
  circuit.set_qubits(input.PickValueInArray({1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 20, 30, 40}));
  circuit.set_qubit0_is_high(input.ConsumeBool());
  circuit.set_inputs(Mostly(input, 2));
  circuit.add_weight_shape(Mostly(input, 2));
  if (input.ConsumeBool()) circuit.mutable_amplitude_start()->mutable_pad_with()->set_imag(0.5);
  DrawNode(input, circuit);
  while (input.remaining_bytes() > 0) (Below(input, 5) == 4 ? DrawNode : DrawGate)(input, circuit);
  return circuit.SerializeAsString();
}

void Run(Input& input) {
  const bool is_raw = Below(input, 8) == 7;
  const absl::StatusOr<kernels::circuit::Circuit> circuit =
      server::ParseCircuit(is_raw ? input.ConsumeRemainingBytesAsString() : Draw(input));
  absl::Status status = circuit.status();
  if (circuit.ok()) {
    status = kernels::Compile(
                 {.circuit = std::make_shared<const kernels::circuit::Circuit>(*circuit)}, {})
                 .status();
  }
  if (status.ok() && circuit->qubits <= 13 && circuit->inputs < 256) {
    static const std::unique_ptr<Backend> backend = MakeBackend("cpu");
    Random random(1);
    const Batch batch = BatchFor(*circuit, {.rows = 1}, random);
    status = backend->Encode(batch);
    if (status.ok()) {
      // A matrix that came as bytes may be only nearly unitary.
      CHECK_LE(Distance(backend->State(0), OracleState(batch.request, batch.row(0))),
               is_raw ? 1e-4 : 1e-10);
    }
  }
  CHECK(status.ok() || DetailsOf(status).cause != Cause::kInternal) << status;
}

}  // namespace
}  // namespace ketstream::testing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  ketstream::testing::Run(input);
  return 0;
}
