// ketstream-driven-client ADDRESS [OPTION=VALUE]...: the C++ client, as tests/support/clients.py
// drives it. For each command on its input it prints the status's code, cause and message.
#include <openssl/crypto.h>

#include <algorithm>
#include <iostream>
#include <map>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "ketstream/client.h"

#if KETSTREAM_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ketstream {
namespace {

using Amplitude = std::complex<double>;

constexpr int kStreamQubits = 12;

absl::Status Wrong() { return absl::DataLossError("the result is wrong"); }

// Row i of `states` must be the basis state of index i of `indices`.
absl::Status Check(const Array& states, std::span<const int64_t> indices) {
  std::vector<Amplitude> found(states.rows() * states.columns());
  std::ranges::copy(states.values<Amplitude>(), found.begin());
#if KETSTREAM_CUDA
  if (states.on_gpu()) cudaMemcpy(found.data(), states.data(), states.bytes(), cudaMemcpyDefault);
#endif
  std::vector<Amplitude> expected(indices.size() * states.columns());
  for (size_t i = 0; i < indices.size(); ++i) expected[i * states.columns() + indices[i]] = 1;
  return found == expected ? absl::OkStatus() : Wrong();
}

class Driver {
 public:
  Driver(std::string address, std::map<std::string, std::string> given)
      : address_(std::move(address)) {
    options_.credentials = {.ca_file = given["ca_file"],
                            .cert_file = given["cert_file"],
                            .key_file = given["key_file"],
                            .token_file = given["token_file"]};
    if (given.contains("retries")) options_.retries = std::stoi(given["retries"]);
    if (given.contains("connect_timeout"))
      options_.timeout = absl::Seconds(std::stod(given["connect_timeout"]));
    stream_options_.traceparent = given["traceparent"];
    circuit_file_ = given["circuit"];
    if (given.contains("weights")) weights_ = std::stoi(given["weights"]);
    if (given["device"] == "cuda") stream_options_.gpu = 0;
  }

  absl::Status Run(const std::string& command, int count, int qubits, int bad,
                   absl::Duration timeout) {
    if (!client_.ok()) client_ = Client::Connect(address_, options_);
    ABSL_RETURN_IF_ERROR(client_.status());
    if (command == "take") return Take(count, timeout);
    if (command == "drop") {
      stream_ = absl::CancelledError();
      gram_ = absl::CancelledError();
      return absl::OkStatus();
    }
    std::vector<int64_t> indices(count);
    for (int i = 0; i < count; ++i) indices[i] = i == bad ? -1 : (i * 7 + 1) % (1 << qubits);
    if (command == "gram") return Gram(indices, qubits, timeout);
    StreamOptions options = stream_options_;
    options.timeout = timeout;
    if (command == "weighted") return Weighted(count, options);
    ABSL_ASSIGN_OR_RETURN(auto states,
                          client_->Encode(Rows::Of(indices, 1), {"basis", qubits}, options));
    return Check(states, indices);
  }

 private:
  static constexpr std::array<int64_t, 2> kTwo = {0, 1};

  static absl::Status CheckMatrix(const Array& matrix, std::span<const int64_t> indices) {
    std::vector<double> expected;
    for (const int64_t index : indices) {
      for (const int64_t other : kTwo) expected.push_back(index == other ? 1 : 0);
    }
    return std::ranges::equal(matrix.values<double>(), expected) ? absl::OkStatus() : Wrong();
  }

  absl::Status Gram(const std::vector<int64_t>& indices, int qubits, absl::Duration timeout) {
    ABSL_ASSIGN_OR_RETURN(auto matrix, client_->Gram(Rows::Of(indices, 1), {"basis", qubits},
                                                     {.against = Rows::Of(kTwo, 1),
                                                      .timeout = timeout,
                                                      .traceparent = stream_options_.traceparent}));
    return CheckMatrix(matrix, indices);
  }

  // Measures Z0 with zeros for the circuit's rows and weights, which must then do nothing.
  absl::Status Weighted(size_t count, const StreamOptions& options) {
    ABSL_ASSIGN_OR_RETURN(auto circuit, Circuit::Load(circuit_file_));
    const std::vector<double> rows(count * circuit.inputs());
    const Encoding encoding = {.circuit = circuit, .weights = std::vector<double>(weights_)};
    const Observable z0 = {PauliTerm{"Z", {0}}};
    ABSL_ASSIGN_OR_RETURN(
        auto found, client_->Expect(Rows::Of(rows, circuit.inputs()), encoding, {z0}, options));
    const auto is_right = [](double value) { return std::abs(value - 1) < 1e-9; };
    return std::ranges::all_of(found.values<double>(), is_right) ? absl::OkStatus() : Wrong();
  }

  absl::Status Take(int count, absl::Duration timeout) {
    if (!stream_.ok()) {
      sent_ = received_ = 0;
      stream_ = client_->OpenStream({"basis", kStreamQubits}, stream_options_);
      gram_ = client_->OpenGram({"basis", 1}, {.against = Rows::Of(kTwo, 1)});
    }
    ABSL_RETURN_IF_ERROR(stream_.status());
    for (; count > 0; --count) {
      for (; !stream_->full(); ++sent_)
        ABSL_RETURN_IF_ERROR(stream_->Send(Rows::Of(std::array{sent_ % (1 << kStreamQubits)}, 1)));
      const absl::StatusOr<Array> states = stream_->Receive(timeout);
      const int64_t index = received_ % (1 << kStreamQubits);
      received_ = sent_ - static_cast<int64_t>(stream_->in_flight());
      ABSL_RETURN_IF_ERROR(states.status());
      ABSL_RETURN_IF_ERROR(Check(*states, {&index, 1}));
    }
    ABSL_ASSIGN_OR_RETURN(auto matrix, gram_->Matrix(Rows::Of(kTwo, 1)));
    return CheckMatrix(matrix, kTwo);
  }

  std::string address_;
  std::string circuit_file_;
  int weights_ = 0;
  ClientOptions options_;
  StreamOptions stream_options_;
  absl::StatusOr<Client> client_;
  absl::StatusOr<Stream> stream_;
  absl::StatusOr<GramStream> gram_;
  int64_t sent_ = 0;
  int64_t received_ = 0;
};

}  // namespace
}  // namespace ketstream

int main(int argc, char** argv) {
  // gRPC's threads outlive main, and crash now and then if OpenSSL has been torn down.
  std::atexit([] {
    if (OPENSSL_init_crypto(0, nullptr) != 1) std::abort();
  });
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kWarning);
  std::map<std::string, std::string> options;
  for (int i = 2; i < argc; ++i) options.insert(absl::StrSplit(argv[i], absl::MaxSplits('=', 1)));
  ketstream::Driver driver(argv[1], options);
  std::string command;
  double seconds = 0;
  for (int count = 0, qubits = 0, bad = 0;
       std::cin >> command >> count >> qubits >> bad >> seconds;) {
    const absl::Status status =
        driver.Run(command, count, qubits, bad,
                   seconds < 0 ? absl::InfiniteDuration() : absl::Seconds(seconds));
    std::cout << absl::StatusCodeToString(status.code()) << '\t'
              << ketstream::ErrorInfoOf(status).cause << '\t' << status.message() << '\n'
              << std::flush;
  }
}
