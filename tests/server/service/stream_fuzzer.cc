// A libFuzzer target: sequences of requests and events, through a stream or a doorbell and the CPU
// engine. Each must end, answer its batches in order, and leave no memory reserved.
#include <fuzzer/FuzzedDataProvider.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <cstring>

#include "absl/log/check.h"
#include "server/service/messages.h"
#include "tests/server/service/stream_harness.h"

namespace ketstream::server {
namespace {

using Input = FuzzedDataProvider;

// Too many for states.
constexpr int kWideQubits = 33;

// Usually `sensible`, so that most batches get as far as a kernel.
template <typename T>
T Mostly(Input& input, T sensible) {
  return input.ConsumeIntegral<uint8_t>() < 250 ? sensible : input.ConsumeIntegral<T>();
}

double Number(Input& input) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (input.ConsumeIntegral<uint8_t>() < 240) return input.ConsumeIntegralInRange(0, 1);
  return input.PickValueInArray<double>({0.3, -1, 7, 1e-320, 1e160, 1e308, 0x1p63, kInfinity, NAN});
}

v1::Encoding DrawEncoding(Input& input, const kernels::Encoding& known) {
  v1::Encoding encoding;
  encoding.set_name(known.name);
  const int qubits = input.ConsumeIntegralInRange(1, 14);
  encoding.set_qubits(Mostly(input, qubits < 14 ? qubits : kWideQubits));
  const auto wants = [&](const auto& option) {
    return Mostly<uint8_t>(input, option && input.ConsumeBool()) != 0;
  };
  if (wants(known.defaults.pad_with)) encoding.mutable_pad_with()->set_imag(Number(input));
  if (wants(known.defaults.rotation))
    encoding.set_rotation(input.PickValueInArray({"X", "Y", "Z", ""}));
  if (wants(known.defaults.reps))
    encoding.set_reps(Mostly(input, input.ConsumeIntegralInRange(1, 3)));
  if (wants(known.defaults.alpha)) encoding.set_alpha(Number(input));
  while (wants(known.defaults.entanglement)) {
    v1::Pair& pair = *encoding.mutable_entanglement()->add_pairs();
    pair.set_first(Mostly(input, 0));
    pair.set_second(Mostly(input, input.ConsumeBool() ? 1 : std::max(encoding.qubits(), 1) - 1));
  }
  return encoding;
}

// One of four, so that they are sometimes found in the cache.
v1::Circuit DrawCircuit(Input& input) {
  v1::Circuit circuit;
  circuit.set_qubits(Mostly(input, input.PickValueInArray({2, 13, kWideQubits})));
  circuit.set_inputs(1);
  circuit.add_nodes()->set_function("input");
  v1::Node& node = *circuit.add_nodes();
  node.set_function(input.ConsumeBool() ? "sqrt" : "sin");
  node.add_operands(0);
  v1::Gate& gate = *circuit.add_gates();
  gate.set_kind("phase");
  gate.set_angle(1);
  return circuit;
}

// Whole, or a start that may never go on.
void DrawDefinition(Input& input, v1::EncodeRequest& request) {
  if (input.ConsumeIntegral<uint8_t>() < 220) return;
  v1::Definition& piece = *request.mutable_definition();
  piece.set_number(Mostly(input, input.ConsumeIntegralInRange(0, 2)));
  piece.set_data(DrawCircuit(input).SerializeAsString());
  piece.set_size(Mostly(input, piece.data().size() * input.ConsumeIntegralInRange(1, 2)));
}

void DrawTraining(Input& input, v1::Batch& header) {
  header.set_role(input.ConsumeBool() ? v1::ROLE_EXPECT : v1::ROLE_GRADIENT);
  header.set_row_gradient(input.ConsumeBool());
  while (input.ConsumeBool()) {
    v1::Observable& observable = *header.add_observables();
    while (input.ConsumeBool()) {
      v1::PauliTerm& term = *observable.add_terms();
      term.set_coefficient(Number(input));
      term.set_paulis(input.PickValueInArray({"X", "Y", "Z", "I", "x", "XY"}));
      term.add_qubits(Mostly(input, input.ConsumeIntegralInRange(0, 2)));
    }
  }
}

// Changes the last header, so that a query often matches its reference.
void Redraw(Input& input, bool gram, uint64_t region, v1::Batch& header) {
  if (!header.has_encoding() || input.ConsumeBool()) {
    const auto all = kernels::Encodings();
    const kernels::Encoding& known = all[input.ConsumeIntegralInRange<size_t>(0, all.size() - 1)];
    *header.mutable_encoding() = DrawEncoding(input, known);
    const auto [fewest, most] =
        ColumnRange(known.row_length, std::clamp(header.encoding().qubits(), 1, kWideQubits));
    header.set_columns(Mostly(input, input.ConsumeIntegralInRange(fewest, most)));
    header.set_output_type(
        static_cast<v1::DataType>(Mostly(input, input.ConsumeIntegralInRange(4, 5))));
  }
  if (const auto choice = input.ConsumeIntegral<uint8_t>(); choice > 220) {
    header.clear_encoding();
    header.set_columns(1);
    header.mutable_encoding()->set_circuit_number(choice % 3);
    if (choice > 240) *header.mutable_encoding()->mutable_circuit() = DrawCircuit(input);
  }
  header.set_rows(Mostly<uint64_t>(input, input.ConsumeIntegralInRange(0, 40)));
  header.set_first_row(Mostly<uint64_t>(input, 0));
  header.set_reply_may_wait(input.ConsumeBool());
  header.set_input_type(
      static_cast<v1::DataType>(Mostly(input, input.ConsumeIntegralInRange(0, 5))));
  header.set_role(
      static_cast<v1::Role>(Mostly(input, gram ? input.ConsumeIntegralInRange(1, 3) : 0)));
  header.clear_observables();
  if (!gram && input.ConsumeBool()) DrawTraining(input, header);
  header.clear_input();
  header.clear_output();
  const auto place = [&](v1::Place* where) {
    where->set_region_id(Mostly(input, region));
    where->set_offset(Mostly<uint64_t>(input, input.ConsumeIntegral<uint16_t>() * 32));
  };
  if (input.ConsumeIntegral<uint8_t>() > 220) place(header.mutable_input());
  if (input.ConsumeIntegral<uint8_t>() > 220) place(header.mutable_output());
}

std::string RowsFor(Input& input, const v1::Batch& header) {
  if (header.has_input() || header.rows() > 40 || header.columns() > 1U << 13U) return {};
  const v1::DataType type = header.input_type();
  const bool complex = type == v1::DATA_TYPE_COMPLEX64 || type == v1::DATA_TYPE_COMPLEX128;
  const std::array pattern = {1 - Number(input), Number(input), Number(input)};
  std::string data;
  const auto append = [&](auto value) {
    data.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  for (uint64_t i = 0; i < header.rows() * header.columns() * (complex ? 2 : 1); ++i) {
    const double value = pattern[i % pattern.size()];
    if (type == v1::DATA_TYPE_FLOAT32 || type == v1::DATA_TYPE_COMPLEX64) {
      append(static_cast<float>(value));
    } else if (type == v1::DATA_TYPE_INT64) {
      append(std::fabs(value) < 8 ? static_cast<int64_t>(value) : std::bit_cast<int64_t>(value));
    } else {
      append(value);
    }
  }
  if (header.role() != v1::ROLE_GRADIENT) return data;
  const int qubits = std::clamp(header.encoding().qubits(), 1, 13);
  const uint64_t reals = header.observables().empty() ? 2U << qubits : header.observables_size();
  data.resize(RoundUp(data.size(), 16));
  data.append(header.rows() * reals * (header.output_type() == v1::DATA_TYPE_COMPLEX64 ? 4 : 8),
              input.ConsumeIntegral<char>());
  return data;
}

class Session {
 public:
  Session(Input& input, Harness& harness)
      : input_(input), harness_(harness), gram_(input.ConsumeBool()) {
    if (input.ConsumeBool()) std::tie(workspace_, region_) = harness.OpenWorkspaceWithRegion();
    client_.Start(harness.streams(), gram_ ? Method::kGram : Method::kEncode);
  }

  void Run() {
    while (input_.remaining_bytes() > 0 && AwaitRead()) Act();
    if (AwaitRead()) client_.HalfClose();
    while (Receive()) {
    }
    // A call that is cut, or drained when idle, may end with OK and a request not taken in.
    if (in_order_ && !cancelled_ && client_.outcome() == absl::OkStatus())
      CHECK_EQ(answered_, sent_);
    if (!workspace_.empty()) harness_.workspaces().Close(workspace_).IgnoreError();
  }

 private:
  // Takes responses until the stream reads, or has ended.
  bool AwaitRead() {
    while (!client_.AwaitReadOrNews()) {
      if (!Receive()) return false;
    }
    return true;
  }

  bool Receive() {
    const std::optional<v1::EncodeResponse> response = client_.Receive();
    if (!response) return false;
    for (const v1::Reply& reply : response->replies()) {
      CHECK_EQ(expected_bytes_, 0);
      CHECK_NE(reply.error().cause(), "internal") << reply.error().message();
      if (in_order_) CHECK_EQ(reply.batch_id(), answered_);
      if (!reply.has_tile()) ++answered_;
      expected_bytes_ = reply.inline_bytes();
    }
    CHECK_LE(response->data().size(), expected_bytes_);
    expected_bytes_ -= response->data().size();
    return true;
  }

  void Act() {
    v1::EncodeRequest request;
    request.mutable_route()->set_workspace_id(workspace_);
    switch (input_.ConsumeIntegralInRange(0, 40)) {
      case 40:
        cancelled_ = true;
        return client_.stream().OnCancel();
      case 39:
        cancelled_ = true;
        return client_.stream().Drain();
      case 38:
        harness_.clock().Pass(absl::Hours(1));
        return client_.stream().EndIfStalled();
      case 37:
        return harness_.workspaces().Close(workspace_).IgnoreError();
      case 36:
        return SendBytes(input_.ConsumeRandomLengthString());
      case 35:
        unsent_ = input_.ConsumeRandomLengthString();
        break;
      default:
        if (unsent_.empty() || Mostly<uint8_t>(input_, 0) != 0) AddHeader(request);
    }
    const size_t size = input_.ConsumeBool() ? input_.ConsumeIntegral<uint16_t>() : unsent_.size();
    request.set_data(unsent_.substr(0, size));
    unsent_.erase(0, size);
    request.set_then_idle(input_.ConsumeIntegral<uint8_t>() > 230);
    DrawDefinition(input_, request);
    client_.Send(request);
  }

  void AddHeader(v1::EncodeRequest& request) {
    do {
      Redraw(input_, gram_, region_, header_);
      header_.set_id(sent_++);
      *request.add_batches() = header_;
    } while (input_.ConsumeIntegral<uint8_t>() > 230);
    unsent_ = RowsFor(input_, header_);
  }

  void SendBytes(const std::string& text) {
    const grpc::Slice slice(text);
    grpc::ByteBuffer bytes(&slice, 1);
    v1::EncodeRequest request;
    in_order_ = false;
    if (Parse(bytes, request).ok()) client_.Send(request);
  }

  Input& input_;
  Harness& harness_;
  const bool gram_;
  std::string workspace_;
  uint64_t region_ = 0;
  TestClient client_;
  v1::Batch header_;
  std::string unsent_;
  uint64_t sent_ = 0;
  uint64_t answered_ = 0;
  uint64_t expected_bytes_ = 0;
  // Raw bytes may hold batches with any ids.
  bool in_order_ = true;
  bool cancelled_ = false;
};

class DoorbellSession {
 public:
  DoorbellSession(Input& input, Harness& harness) : input_(input), harness_(harness) {
    std::tie(workspace_, region_) = harness.OpenWorkspaceWithRegion();
    socket_ = harness.OpenDoorbell(workspace_);
  }

  void Run() {
    while (input_.remaining_bytes() > 0 && !closed_) Act();
    if (in_order_ && input_.ConsumeBool()) CatchUp();
    shutdown(socket_.get(), SHUT_WR);
    while (!closed_) Receive(0);
    CHECK(ended_);
    harness_.workspaces().Close(workspace_).IgnoreError();
  }

 private:
  void Act() {
    switch (input_.ConsumeIntegralInRange(0, 20)) {
      case 20:
        return harness_.workspaces().Close(workspace_).IgnoreError();
      case 19:
        in_order_ = false;
        return Send(input_.ConsumeRandomLengthString());
      case 18:
        return Send(std::string(kMaxPacketBytes + 1, input_.ConsumeIntegral<char>()));
      case 17:
        return CatchUp();
      default:
        return Ring();
    }
  }

  void Ring() {
    v1::EncodeRequest request;
    do {
      Redraw(input_, false, region_, header_);
      header_.set_id(sent_++);
      if (Mostly<uint8_t>(input_, 0) == 0) {
        header_.mutable_input()->set_region_id(region_);
        header_.mutable_output()->set_region_id(region_);
      }
      *request.add_batches() = header_;
    } while (input_.ConsumeIntegral<uint8_t>() > 200);
    request.set_then_idle(input_.ConsumeBool());
    DrawDefinition(input_, request);
    Send(request.SerializeAsString());
  }

  void Send(const std::string& packet) {
    sent_empty_ = sent_empty_ || packet.empty();
    while (send(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
           errno == EAGAIN && !closed_) {
      Receive(MSG_DONTWAIT);
    }
  }

  // libFuzzer's own timeout reports a batch that is never answered.
  void CatchUp() {
    while (in_order_ && answered_ < sent_ && !closed_) Receive(0);
  }

  void Receive(int flags) {
    std::string packet(kMaxPacketBytes, 0);
    const ssize_t size = recv(socket_.get(), packet.data(), packet.size(), flags | MSG_TRUNC);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
    // The server can't tell an empty packet from the end, so it leaves those after one unread.
    if (size < 0 && errno == ECONNRESET && sent_empty_) return;
    PCHECK(size >= 0);
    closed_ = size == 0;
    if (closed_) return;
    v1::EncodeResponse response;
    CHECK(!ended_ && size <= std::ssize(packet) &&
          response.ParseFromString(packet.substr(0, size)));
    ended_ = response.has_end();
    CHECK(response.data().empty() && response.end().cause() != "internal");
    for (const v1::Reply& reply : response.replies()) {
      CHECK_NE(reply.error().cause(), "internal") << reply.error().message();
      if (in_order_) CHECK_EQ(reply.batch_id(), answered_);
      ++answered_;
    }
  }

  Input& input_;
  Harness& harness_;
  std::string workspace_;
  uint64_t region_ = 0;
  Descriptor socket_;
  v1::Batch header_;
  uint64_t sent_ = 0;
  uint64_t answered_ = 0;
  bool in_order_ = true;
  bool sent_empty_ = false;
  // By the last packet, and then by the socket's end.
  bool ended_ = false;
  bool closed_ = false;
};

}  // namespace
}  // namespace ketstream::server

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace server = ketstream::server;
  spdlog::set_level(spdlog::level::err);
  // A small budget makes batches wait, and cuts matrices into tiles.
  static auto& harness =
      *new server::Harness({.plan = {.max_rows = 64, .max_reps = 4}, .stream_batches = 4},
                           server::OpenCpu(2), uint64_t{4} << 20U);
  FuzzedDataProvider input(data, size);
  if (input.ConsumeIntegralInRange(0, 2) == 2) {
    server::DoorbellSession(input, harness).Run();
  } else {
    server::Session(input, harness).Run();
  }
  // libFuzzer's own timeout reports memory that never comes back.
  while (harness.reserved_bytes() > 0) std::this_thread::yield();
  CHECK(!testing::Test::HasFailure());
  return 0;
}
