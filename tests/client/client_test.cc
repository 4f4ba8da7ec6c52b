#include "tests/client/client_test.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace ketstream::testing {
namespace {

using ::testing::HasSubstr;

KETSTREAM_ON_ROUTES(ClientTest, kCpuRegions, kCpuInline, kCudaRegions, kCudaInline, kCudaDescriptor,
                    kCudaHandle);

TEST_P(ClientTest, EveryEncodingWithRandomOptionsMatchesTheOracle) {
  const Client client = Connect();
  ASSERT_EQ(client.description().encodings.size(), kernels::Encodings().size());
  Random random(11);
  for (int trial = 0; trial < 66; ++trial) {
    Request request = {.encoding = client.description().encodings[trial % 11],
                       .qubits = Between(random, 2, 14),
                       .rows = 3,
                       .output = kOutputs[trial % 2]};
    request.input =
        static_cast<ScalarType>(Between(random, 0, request.encoding == "amplitude" ? 4 : 2));
    request.options = RandomOptions(request, random);
    if (request.options.pad_with) request.columns = 3;
    const Batch batch = RandomBatch(request, random, Magnitude(request.output));
    SCOPED_TRACE(Summary(batch.request));

    StreamOptions options = Options();
    options.output_type = TypeOf(request.output);
    const std::vector<std::byte> bytes = batch.Bytes();
    const absl::StatusOr<Array> states = client.Encode(
        {bytes.data(), batch.values.size(), batch.request.columns, TypeOf(request.input)},
        EncodingOf(request), options);
    ASSERT_EQ(states.status(), absl::OkStatus());
    ASSERT_EQ(states->on_gpu(), options.gpu.has_value());
    const std::vector<Value> all = Read(*states);
    for (uint64_t row = 0; row < request.rows; ++row) {
      const auto state = std::span(all).subspan(row << request.qubits, states->columns());
      EXPECT_LE(Distance({state.begin(), state.end()}, OracleState(batch.request, batch.row(row))),
                Tolerance(request.output));
    }
  }
}

TEST_P(ClientTest, BatchesComeBackInOrderAndABadOneFailsAlone) {
  Stream stream = *Connect().OpenStream({"basis", 10}, Options());
  EXPECT_EQ(stream.shares_host_memory(), GetParam().unix_socket);
  for (int sent = 0, received = 0; received < 1000;) {
    if (sent < 1000 && !stream.full()) {
      ASSERT_EQ(SendNumbered(stream, sent % 97 == 5 ? -1 : sent), absl::OkStatus());
      ++sent;
    } else if (received % 97 == 5) {
      const absl::Status status = stream.Receive().status();
      EXPECT_THAT(status.message(),
                  HasSubstr("batch " + std::to_string(received++) + ": row 0, column 0: -1"));
      EXPECT_EQ(ErrorInfoOf(status).cause, "bad_basis_value");
      EXPECT_EQ(ErrorInfoOf(status).row, 0);
    } else {
      ExpectNumbered(stream.Receive(), received++);
    }
  }
  EXPECT_TRUE(absl::IsFailedPrecondition(stream.Receive().status()));
}

TEST_P(ClientTest, LargeRowsAndStates) {
  std::vector<float> row((1 << 22) - 3);
  for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<float>(i % 1001);
  const absl::StatusOr<Array> states =
      Connect({}, {.copy_threads = 3})
          .Encode(Rows::Of(row, row.size()), {"amplitude", 22}, Options());
  ASSERT_EQ(states.status(), absl::OkStatus());
  const std::vector<Value> values(row.begin(), row.end());
  EXPECT_LE(Distance(Read(*states), OracleState({.encoding = "amplitude", .qubits = 22}, values)),
            1e-10);
}

TEST_P(ClientTest, BorrowedRowsThatAreRefilledInFlightGiveAnErrorAndNoWrongStates) {
  Stream stream = *Connect().OpenStream({"basis", 4}, Options());
  for (const size_t count : {1, 5000}) {
    const Array rows = *stream.Borrow(count, 1, DataType::kInt64);
    for (const int64_t index : {3, 4}) {
      std::ranges::fill(rows.values<int64_t>(), index);
      ASSERT_EQ(stream.Send(rows), absl::OkStatus());
    }
    EXPECT_EQ(ErrorInfoOf(stream.Receive().status()).cause, "rows_changed");
    const absl::StatusOr<Array> states = stream.Receive();
    ASSERT_EQ(states.status(), absl::OkStatus());
    EXPECT_EQ(Read(*states).at((count - 1) * 16 + 4), Value(1));
  }
}

TEST(ClientForkTest, ParentAndChildNeverSeeEachOthersChanges) {
  const ServerProcess server({"--devices=cpu"});
  Stream stream = *Client::Connect(server.unix_socket())->OpenStream({"basis", 13});
  const auto encode = [&](const auto& rows) {
    EXPECT_EQ(stream.Send(rows), absl::OkStatus());
    return *stream.Receive();
  };
  const Array borrowed = *stream.Borrow(1, 1, DataType::kInt64);
  borrowed.values<int64_t>()[0] = 1;
  const Array changed = encode(borrowed);
  Array dropped = encode(borrowed);
  const pid_t child = fork();
  if (child == 0) {
    changed.values<Value>()[1] = 5;
    const bool stopped = std::raise(SIGSTOP) == 0;
    const bool kept = dropped.values<Value>()[1] == Value(1) && borrowed.values<int64_t>()[0] == 1;
    _exit(stopped && kept ? 0 : 1);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, WUNTRACED), child);
  EXPECT_EQ(changed.values<Value>()[1], Value(1));
  dropped = {};
  borrowed.values<int64_t>()[0] = 2;
  for (int i = 0; i < 5; ++i) EXPECT_EQ(encode(borrowed).values<Value>()[2], Value(1));
  kill(child, SIGCONT);
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_P(ClientTest, BorrowedRowsCanBeRefilledAndSentOnAnyStream) {
  const Client client = Connect();
  Stream stream = *client.OpenStream({"basis", 4}, Options());
  Stream other = *Client::Connect(server().unix_socket())->OpenStream({"basis", 4});
  const Array rows = *stream.Borrow(1, 1, DataType::kInt64);
  for (int number = 0; number < 4; ++number) {
    rows.values<int64_t>()[0] = number;
    for (Stream* each : {&stream, &other}) {
      ASSERT_EQ(each->Send(rows), absl::OkStatus());
      ExpectNumbered(each->Receive(), number);
    }
  }
}

TEST_P(ClientTest, KeptResultsNeverChangeAndOutliveTheClient) {
  std::vector<Array> kept;
  {
    // Far more is kept than the host regions may hold.
    Stream stream =
        *Connect({}, {.shared_host_bytes = 16 << 20}).OpenStream({"basis", 16}, Options());
    for (int number = 0; number < 120; ++number) {
      ASSERT_EQ(SendNumbered(stream, number), absl::OkStatus());
      const absl::StatusOr<Array> states = stream.Receive();
      ASSERT_EQ(states.status(), absl::OkStatus());
      if (number % 2 == 0) kept.push_back(*states);
    }
  }
  if (GetParam().gpu != ClientOptions::GpuSharing::kIpcHandle) server().Kill();
  for (int i = 0; i < std::ssize(kept); ++i) ExpectNumbered(kept[i], int64_t{2} * i);
}

TEST_P(ClientTest, StreamsOnManyThreadsShareAClientAndMayBeDroppedEarly) {
  const Client client = Connect();
  std::vector<std::jthread> threads(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int round = 0; round < 4; ++round) {
        Stream stream = *client.OpenStream({"basis", 12}, Options());
        for (int i = 0; i < 20; ++i)
          ASSERT_EQ(SendNumbered(stream, thread * 100 + i), absl::OkStatus());
        for (int i = 0; i < 10; ++i) ExpectNumbered(stream.Receive(), thread * 100 + i);
      }
    });
  }
}

TEST_P(ClientTest, ThreadsShareTheCallsThatAClientKeeps) {
  const Client client = Connect({"--max_idle_calls=6", "--max_connection_age=100ms"});
  std::vector<std::jthread> threads(8);
  for (int64_t thread = 0; thread < 8; ++thread) {
    threads[thread] = std::jthread([&, thread] {
      for (int64_t number = thread; number < 256; number += 8) {
        const std::array row = {number};
        ExpectNumbered(client.Encode(Rows::Of(row, 1), {"basis", 8}, Options()), number);
        const auto matrix =
            client.Gram(Rows::Of(row, 1), {"basis", 8}, {.against = Rows::Of(row, 1)});
        ASSERT_EQ(matrix.status(), absl::OkStatus());
        EXPECT_EQ(matrix->values<double>()[0], 1);
      }
    });
  }
}

TEST_P(ClientTest, MoreBatchesThanASocketHoldsAreSentWithoutWaiting) {
  Stream stream = *Connect().OpenStream({"basis", 4}, Options());
  ASSERT_EQ(SendNumbered(stream, 1), absl::OkStatus());
  ExpectNumbered(stream.Receive(), 1);
  server().Pause();
  for (int i = 0; i < 2000; ++i) ASSERT_EQ(SendNumbered(stream, i % 16), absl::OkStatus());
  server().Signal(SIGCONT);
  for (int i = 0; i < 2000; ++i) ExpectNumbered(stream.Receive(), i % 16);
}

TEST_P(ClientTest, RequestThatCanNeverFitIsRefusedWithItsSize) {
  const absl::Status status =
      Connect().Encode(Rows::Of(std::array<double, 64>{}, 1), {"basis", 30}, Options()).status();
  EXPECT_THAT(status.message(), HasSubstr("1099511627776"));
  EXPECT_EQ(ErrorInfoOf(status).cause, "too_large");
}

TEST_P(ClientTest, TimeoutLosesNothingAndADeadServerFailsEveryBatch) {
  Stream stream = *Connect().OpenStream({"basis", 4}, Options());
  ASSERT_EQ(SendNumbered(stream, 1), absl::OkStatus());
  ExpectNumbered(stream.Receive(), 1);
  server().Pause();
  ASSERT_EQ(SendNumbered(stream, 2), absl::OkStatus());
  EXPECT_TRUE(absl::IsDeadlineExceeded(stream.Receive(absl::Milliseconds(20)).status()));
  server().Signal(SIGCONT);
  ExpectNumbered(stream.Receive(), 2);

  server().Kill();
  for (int i = 0; i < 3; ++i) ASSERT_EQ(SendNumbered(stream, i), absl::OkStatus());
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(absl::IsUnavailable(stream.Receive().status()));
}

TEST(ClientErrorsTest, CauseIsNamed) {
  ServerProcess server({"--devices=cpu"});
  const Client client = *Client::Connect(server.unix_socket());
  const std::array<double, 3> values = {1, 2, 3};
  const auto error = [&](size_t columns, const Encoding& encoding, const StreamOptions& options) {
    return std::string(
        client.Encode(Rows::Of(values, columns), encoding, options).status().message());
  };
  EXPECT_THAT(error(2, {"angle", 2}, {}), HasSubstr("3 values don't make whole rows of 2"));
  EXPECT_THAT(error(3, {"angle", 64}, {}), HasSubstr("qubits must be 1 to 30"));
  EXPECT_THAT(error(3, {"angel", 3}, {}), HasSubstr("unknown encoding \"angel\""));
  EXPECT_THAT(error(3, {"angle", 3}, {.device = "cuda:7"}),
              HasSubstr("no device \"cuda:7\"; it has cpu"));
  server.Kill();
  EXPECT_THAT(Client::Connect(server.tcp()).status().message(), HasSubstr(server.tcp()));
}

}  // namespace
}  // namespace ketstream::testing
