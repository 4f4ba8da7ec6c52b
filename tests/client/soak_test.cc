// Three million mixed batches from 64 clients, after which the server is no larger than it was
// early on.
#include <atomic>
#include <deque>
#include <iostream>
#include <thread>

#include "tests/client/client_test.h"

namespace ketstream::testing {
namespace {

constexpr int kClients = 64;
constexpr int kPhases = 6;
constexpr int64_t kBatchesInPhase = 500'000;

class HugeSoakTest : public ClientTest {
 protected:
  struct Counts {
    std::atomic<int64_t> answered = 0;
    std::atomic<int64_t> checked = 0;
    std::atomic<int64_t> bad = 0;
    std::atomic<int64_t> cancelled = 0;
    std::atomic<int64_t> matrices = 0;
  };

  static Batch Draw(const Request& request, Random& random) {
    Request sized = request;
    sized.rows = Between(random, 0, 200) == 0 ? 500 : Between(random, 1, 6);
    return RandomBatch(sized, random, 2);
  }

  void Check(const Batch& batch, const absl::StatusOr<Array>& states, bool sample) {
    ++counts_.answered;
    if (std::isnan(batch.values.back().real())) {
      ++counts_.bad;
      EXPECT_EQ(ErrorInfoOf(states.status()).row, batch.request.rows - 1) << states.status();
      return;
    }
    ASSERT_EQ(states.status(), absl::OkStatus());
    if (!sample) return;
    ++counts_.checked;
    std::vector<Value> first = Read(*states);
    first.resize(states->columns());
    EXPECT_LE(Distance(first, OracleState(batch.request, batch.row(0))),
              Tolerance(batch.request.output));
  }

  // One stream, of which the last batches are sometimes abandoned.
  void RunStream(const Client& client, const Request& request, Random& random) {
    StreamOptions options = Between(random, 0, 1) == 0 ? Options() : StreamOptions();
    options.output_type = TypeOf(request.output);
    options.prefetch = 8;
    absl::StatusOr<Stream> stream = client.OpenStream(EncodingOf(request), options);
    ASSERT_EQ(stream.status(), absl::OkStatus());
    const bool abandons = Between(random, 0, 3) == 0;
    std::deque<Batch> sent;
    for (int64_t left = Between(random, 1, 400); left > 0 || (!abandons && !sent.empty());) {
      if (left > 0 && !stream->full()) {
        --left;
        Batch& batch = sent.emplace_back(Draw(request, random));
        if (Between(random, 0, 50) == 0) batch.values.back() = NAN;
        ASSERT_EQ(stream->Send({batch.Bytes().data(), batch.values.size(), batch.request.columns}),
                  absl::OkStatus());
        continue;
      }
      Check(sent.front(), stream->Receive(), Between(random, 0, 50) == 0);
      sent.pop_front();
    }
    counts_.cancelled += std::ssize(sent);
  }

  void RunGram(const Client& client, const Request& request, Random& random) {
    const Batch batch = Draw(request, random);
    const std::vector<std::byte> bytes = batch.Bytes();
    const Rows rows = {bytes.data(), batch.values.size(), batch.request.columns};
    const absl::StatusOr<Array> matrix = client.Gram(rows, EncodingOf(request), {.against = rows});
    ASSERT_EQ(matrix.status(), absl::OkStatus());
    EXPECT_NEAR(matrix->values<double>().back(), 1, 1e-10);
    ++counts_.matrices;
  }

  void RunClient(int seed, int64_t until) {
    Random random(seed);
    const ClientOptions options = {
        .shared_host_bytes = uint64_t{16} << 20U, .connections = 2, .copy_threads = 1};
    const absl::StatusOr<Client> client =
        Client::Connect(seed % 2 == 0 ? server().tcp() : server().unix_socket(), options);
    ASSERT_EQ(client.status(), absl::OkStatus());
    while (counts_.answered < until && !HasFailure()) {
      Request request = {.encoding = client->description().encodings[Between(random, 0, 10)],
                         .qubits = Between(random, 2, 7),
                         .output = kOutputs[Between(random, 0, 1)]};
      request.options = RandomOptions(request, random);
      RunStream(*client, request, random);
      RunGram(*client, request, random);
    }
  }

  // Once the server has let go of what its clients left.
  ServerProcess::Footprint Settled() {
    absl::SleepFor(absl::Seconds(3));
    return server().footprint();
  }

  static int64_t GpuBytes() {
    size_t free = 0;
    size_t total = 0;
#if KETSTREAM_CUDA
    if (GetParam().gpu) CheckCuda(cudaMemGetInfo(&free, &total));
#endif
    return static_cast<int64_t>(total - free);
  }

  Counts counts_;
};
KETSTREAM_ON_ROUTES(HugeSoakTest, kCpuRegions, kCudaDescriptor);

TEST_P(HugeSoakTest, MemoryAndDescriptorsStayFlat) {
  Connect({"--keep_idle_memory=1s", "--max_connection_age=10s"});
  ServerProcess::Footprint early;
  int64_t early_gpu_bytes = 0;
  for (int phase = 1; phase <= kPhases; ++phase) {
    {
      std::vector<std::jthread> clients(kClients);
      for (int i = 0; i < kClients; ++i) {
        clients[i] =
            std::jthread([=, this] { RunClient(phase * kClients + i, phase * kBatchesInPhase); });
      }
    }
    const ServerProcess::Footprint now = Settled();
    std::cout << counts_.answered << " batches (" << counts_.checked << " checked, " << counts_.bad
              << " bad), " << counts_.cancelled << " cancelled, " << counts_.matrices
              << " matrices: " << now.resident_bytes / 1024 << " KiB, " << now.descriptors
              << " descriptors, " << now.threads << " threads, " << GpuBytes() / 1024
              << " KiB on the GPU\n";
    if (phase == 1) early = now, early_gpu_bytes = GpuBytes();
    // This covers the threads that gRPC adds under load. A leak of 7 bytes a batch would show.
    constexpr int64_t kSlack = int64_t{16} << 20U;
    EXPECT_LE(now.resident_bytes, early.resident_bytes + kSlack);
    EXPECT_LE(GpuBytes(), early_gpu_bytes + kSlack);
    EXPECT_EQ(now.descriptors, early.descriptors);
  }
}

}  // namespace
}  // namespace ketstream::testing
