// Rows and states that stay on the GPU.
#include "absl/time/clock.h"
#include "tests/client/client_test.h"
#include "tests/client/slow_copy.h"

namespace ketstream::testing {
namespace {

using ::testing::HasSubstr;

class GpuClientTest : public ClientTest {
 protected:
  void TearDown() override {
    if (side_ != nullptr) CheckCuda(cudaStreamDestroy(side_));
  }

  // A stream that the default one doesn't wait for.
  cudaStream_t side() {
    if (side_ == nullptr) CheckCuda(cudaStreamCreateWithFlags(&side_, cudaStreamNonBlocking));
    return side_;
  }

  template <typename T>
  static std::shared_ptr<T> OnGpu(const std::vector<T>& values) {
    void* data = nullptr;
    CheckCuda(cudaMalloc(&data, values.size() * sizeof(T)));
    CheckCuda(cudaMemcpy(data, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
    CheckCuda(cudaDeviceSynchronize());
    return {static_cast<T*>(data), cudaFree};
  }

 private:
  cudaStream_t side_ = nullptr;
};
KETSTREAM_ON_ROUTES(GpuClientTest, kCudaDescriptor, kCudaHandle);

TEST_P(GpuClientTest, SlotIsNotReusedOrUnmappedWhileASlowKernelHasYetToReadIt) {
  constexpr int kBatches = 64;
  constexpr size_t kAmplitudes = 1 << 16;
  std::vector<Value> seen(kBatches * kAmplitudes);
  const std::shared_ptr<Value> copies = OnGpu(seen);
  {
    // Room for 16 results, so every slot is used several times.
    Stream stream = *Connect({"--workspace_memory=16MiB"}).OpenStream({"basis", 16}, Options());
    for (int number = 0; number < kBatches; ++number) {
      ASSERT_EQ(SendNumbered(stream, number), absl::OkStatus());
      const absl::StatusOr<Array> states = stream.Receive();
      ASSERT_EQ(states.status(), absl::OkStatus());
      SlowCopy(copies.get() + number * kAmplitudes, states->data(), 2 * kAmplitudes, side());
    }
  }
  CheckCuda(cudaDeviceSynchronize());
  CheckCuda(cudaMemcpy(seen.data(), copies.get(), seen.size() * sizeof(Value), cudaMemcpyDefault));
  std::vector<Value> expected(seen.size());
  for (int number = 0; number < kBatches; ++number) expected[number * kAmplitudes + number] = 1;
  EXPECT_TRUE(seen == expected);
}

TEST_P(GpuClientTest, DestructorsBreakNoCaptureAndUnmapNothingThatIsStillRead) {
  const std::shared_ptr<Value> copy = OnGpu(std::vector<Value>(16));
  std::optional<Stream> stream = *Connect().OpenStream({"basis", 4}, Options());
  Array states;
  for (int number = 0; number < 3; ++number) {
    ASSERT_EQ(SendNumbered(*stream, number), absl::OkStatus());
    states = *stream->Receive();
  }
  cudaStream_t captured = nullptr;
  CheckCuda(cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking));
  for (int i = 0; i < 50; ++i) SlowCopy(copy.get(), states.data(), 32, side());
  CheckCuda(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
  stream.reset();
  states = {};
  absl::SleepFor(absl::Seconds(2));  // The clean-up runs meanwhile.
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(captured, &graph), cudaSuccess);
  CheckCuda(cudaGraphDestroy(graph));
  CheckCuda(cudaStreamDestroy(captured));
  CheckCuda(cudaDeviceSynchronize());
  Value amplitude;
  CheckCuda(cudaMemcpy(&amplitude, copy.get() + 2, sizeof(Value), cudaMemcpyDefault));
  EXPECT_EQ(amplitude, Value(1));
}

TEST_P(GpuClientTest, KeepingEveryResultEndsInAClearErrorAndHarmsNone) {
  Stream stream = *Connect({"--workspace_memory=40MiB"}).OpenStream({"basis", 16}, Options());
  std::vector<Array> kept;
  absl::Status status;
  while ((status = SendNumbered(stream, std::ssize(kept))).ok()) kept.push_back(*stream.Receive());
  EXPECT_EQ(kept.size(), 40);
  EXPECT_THAT(status.message(), HasSubstr("--workspace_memory"));
  EXPECT_THAT(status.message(), HasSubstr("drop or copy some"));
  for (int i = 0; i < std::ssize(kept); ++i) ExpectNumbered(kept[i], i);
  kept.pop_back();
  ASSERT_EQ(SendNumbered(stream, 77), absl::OkStatus());
  ExpectNumbered(stream.Receive(), 77);
}

TEST_P(GpuClientTest, RowsOnTheGpuAreReadAfterTheWorkThatWritesThem) {
  Stream stream = *Connect().OpenStream({"basis", 4}, Options());
  const std::shared_ptr<double> numbers = OnGpu<double>({5, 9, 2.5, 0});
  double* own = numbers.get() + 3;
  SlowCopy(own, numbers.get(), 1, side());
  ASSERT_EQ(stream.Send(Rows{own, 1, 1, DataType::kFloat64, true, side()}), absl::OkStatus());
  ExpectNumbered(stream.Receive(), 5);

  const Array borrowed = *stream.Borrow(1, 1, DataType::kFloat64, true);
  SlowCopy(borrowed.data(), numbers.get() + 1, 1, side());
  ASSERT_EQ(stream.Send(borrowed, side()), absl::OkStatus());
  ExpectNumbered(stream.Receive(), 9);

  SlowCopy(borrowed.data(), numbers.get() + 2, 1, side());
  ASSERT_EQ(stream.Send(borrowed, side()), absl::OkStatus());
  EXPECT_THAT(stream.Receive().status().message(), HasSubstr("2.5 is not a basis index"));
}

TEST_P(GpuClientTest, ServerWithoutThisGpuSaysWhatToDo) {
  const ServerProcess elsewhere({"--devices=cpu"});
  const Client client = *Client::Connect(elsewhere.tcp());
  EXPECT_THAT(client.OpenStream({"basis", 4}, Options()).status().message(),
              HasSubstr("another host or another GPU"));
  EXPECT_THAT(client.OpenStream({"basis", 4}, {.gpu = 99}).status().message(),
              HasSubstr("no GPU 99"));
}

}  // namespace
}  // namespace ketstream::testing
