// The fixture of the client's suites, which run against a real server on each route.
#pragma once

#include <gmock/gmock.h>

#include "ketstream/client.h"
#include "tests/support/accuracy.h"
#include "tests/support/server_process.h"

#if KETSTREAM_CUDA
#include "tests/support/cuda_batch.h"
#endif

namespace ketstream::testing {

// Says where the server runs, then how rows and states travel.
struct Route {
  const char* name;
  const char* devices;
  bool unix_socket;
  // If set, the states arrive on the GPU.
  std::optional<ClientOptions::GpuSharing> gpu;
};

inline constexpr Route kCpuRegions = {"cpu_regions", "cpu", true};
inline constexpr Route kCpuInline = {"cpu_inline", "cpu,cpu", false};
inline constexpr Route kCudaRegions = {"cuda_regions", "0", true};
inline constexpr Route kCudaInline = {"cuda_inline", "0,0", false};
inline constexpr Route kCudaDescriptor = {"cuda_descriptor", "0", true,
                                          ClientOptions::GpuSharing::kDescriptor};
inline constexpr Route kCudaHandle = {"cuda_handle", "0,0", false,
                                      ClientOptions::GpuSharing::kIpcHandle};

#define KETSTREAM_ON_ROUTES(suite, ...)                             \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                           [](const auto& each) { return each.param.name; })

inline Encoding EncodingOf(const Request& request) {
  const kernels::Options& options = request.options;
  Encoding encoding = {.name = request.encoding,
                       .qubits = static_cast<int>(request.qubits),
                       .pad_with = options.pad_with,
                       .rotation = options.rotation,
                       .reps = options.reps,
                       .alpha = options.alpha};
  if (!options.entanglement) return encoding;
  if (const auto* pairs = std::get_if<kernels::Pairs>(&*options.entanglement)) {
    encoding.entanglement = Encoding::Pairs(pairs->begin(), pairs->end());
  } else {
    encoding.entanglement = std::get<std::string>(*options.entanglement);
  }
  return encoding;
}

inline DataType TypeOf(ScalarType type) {
  return static_cast<DataType>(static_cast<int>(type) + 1);
}

class ClientTest : public ::testing::TestWithParam<Route> {
 protected:
  void SetUp() override {
#if KETSTREAM_CUDA
    if (HasGpu()) return;
#endif
    if (std::string_view(GetParam().name).starts_with("cuda")) GTEST_SKIP() << "no GPU";
  }

  // Starts the server.
  Client Connect(std::vector<std::string> flags = {}, ClientOptions options = {}) {
    flags.push_back(std::string("--devices=") + GetParam().devices);
    server_ = std::make_unique<ServerProcess>(std::move(flags));
    options.gpu_sharing = GetParam().gpu.value_or(ClientOptions::GpuSharing::kAuto);
    return *Client::Connect(GetParam().unix_socket ? server_->unix_socket() : server_->tcp(),
                            options);
  }

  ServerProcess& server() { return *server_; }

  static StreamOptions Options() {
    return {.gpu = GetParam().gpu ? std::optional(0) : std::nullopt};
  }

  static std::vector<Value> Read(const Array& states) {
    const auto read = [&]<typename Element>(std::vector<Element> elements) {
      if (!states.on_gpu()) std::ranges::copy(states.values<Element>(), elements.begin());
#if KETSTREAM_CUDA
      if (states.on_gpu()) {
        CheckCuda(cudaMemcpy(elements.data(), states.data(), states.bytes(), cudaMemcpyDefault));
      }
#endif
      return std::vector<Value>(elements.begin(), elements.end());
    };
    const size_t count = states.rows() * states.columns();
    return states.type() == DataType::kComplex64 ? read(std::vector<std::complex<float>>(count))
                                                 : read(std::vector<Value>(count));
  }

  // Batch `number` of a `basis` stream is one row, whose state tells it from the others.
  static absl::Status SendNumbered(Stream& stream, int64_t number) {
    return stream.Send(Rows::Of(std::array{number}, 1));
  }
  static void ExpectNumbered(const absl::StatusOr<Array>& states, int64_t number) {
    ASSERT_EQ(states.status(), absl::OkStatus());
    std::vector<Value> expected(states->columns());
    expected.at(number) = 1;
    EXPECT_TRUE(Read(*states) == expected) << "batch " << number;
  }

 private:
  std::unique_ptr<ServerProcess> server_;
};

}  // namespace ketstream::testing
