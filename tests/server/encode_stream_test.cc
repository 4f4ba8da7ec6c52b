#include <gmock/gmock.h>

#include <future>

#include "tests/server/stream_harness.h"
#include "tests/support/batches.h"

namespace ketstream::server {
namespace {

using testing::Between;
using ::testing::ElementsAre;

std::string BytesOf(const std::vector<double>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)};
}

// A batch of `rows` basis indices.
v1::EncodeRequest Header(uint64_t id, uint64_t rows = 1, int qubits = 1) {
  v1::EncodeRequest request;
  v1::Batch& batch = *request.add_batches();
  batch.set_id(id);
  batch.mutable_encoding()->set_name("basis");
  batch.mutable_encoding()->set_qubits(qubits);
  batch.set_rows(rows);
  batch.set_columns(1);
  return request;
}

v1::EncodeRequest With(v1::EncodeRequest request, const std::string& data) {
  request.set_data(data);
  return request;
}

v1::EncodeRequest Whole(uint64_t id, int qubits = 1) {
  return With(Header(id, 1, qubits), BytesOf({1}));
}

// Each batch's cause of failure, or else its states' bytes, until the stream ends.
std::vector<std::string> Outcomes(TestClient& client) {
  std::vector<std::string> outcomes;
  while (const std::optional<v1::EncodeResponse> response = client.Receive()) {
    for (const v1::Reply& reply : response->replies()) {
      EXPECT_EQ(reply.batch_id(), outcomes.size());
      outcomes.push_back(reply.error().cause());
    }
    outcomes.back() += std::string(response->data());
  }
  return outcomes;
}

std::string One() { return BytesOf({0, 0, 1, 0}); }

TEST(EncodeStreamTest, AnyMixOfBatchesInAnyChunksIsAnsweredInOrder) {
  testing::Random random(7);
  Harness harness({.stream_batches = 3});
  TestClient client;
  client.Start(harness.streams());
  auto outcomes = std::async(std::launch::async, Outcomes, std::ref(client));
  std::vector<std::string> expected;
  for (uint64_t id = 0; id < 500; ++id) {
    std::vector<double> rows(Between(random, 0, 5));
    std::vector<double> states;
    for (double& index : rows) {
      index = static_cast<double>(Between(random, 0, 1));
      states.insert(states.end(), {1 - index, 0, index, 0});
    }
    expected.push_back(BytesOf(states));
    v1::EncodeRequest request = Header(id, rows.size());
    const int64_t flaw = Between(random, 0, 6);
    if (flaw == 0) {
      request.mutable_batches(0)->mutable_encoding()->set_qubits(0);
      expected.back() = "bad_encoding";
    } else if (flaw == 1 && !rows.empty()) {
      rows.back() = 2;
      expected.back() = "bad_basis_value";
    } else if (flaw == 2 && !rows.empty()) {
      rows.pop_back();
      expected.back() = "bad_framing";
    }
    std::string data = BytesOf(rows);
    do {
      const auto size = static_cast<size_t>(Between(random, 0, 19));
      client.Send(With(std::exchange(request, {}), data.substr(0, size)));
      data.erase(0, size);
    } while (!data.empty());
  }
  client.HalfClose();
  EXPECT_EQ(outcomes.get(), expected);
  EXPECT_EQ(client.outcome(), absl::OkStatus());
}

TEST(EncodeStreamTest, TooMuchDataFailsItsBatchAndStrayDataEndsTheStream) {
  Harness harness;
  TestClient client;
  client.Start(harness.streams());
  client.Send(With(Header(0), BytesOf({1, 1})));
  client.Send(Whole(1));
  client.Send(With({}, "stray"));
  EXPECT_THAT(Outcomes(client), ElementsAre("bad_framing", One()));
  EXPECT_TRUE(absl::IsInvalidArgument(client.outcome().value_or(absl::OkStatus())));
}

TEST(EncodeStreamTest, StreamIsNotReadWhileItsRepliesAreUnread) {
  for (const Limits& limits : {Limits{.stream_batches = 2}, Limits{.stream_bytes = 3 << 20}}) {
    Harness harness(limits);
    TestClient client;
    client.Start(harness.streams());
    // A state of 17 qubits is two messages, so the first batch stays unanswered too.
    for (uint64_t id = 0; id < 3; ++id) client.Send(Whole(id, 17));
    client.AwaitNews();
    EXPECT_FALSE(client.is_read());

    TestClient other;
    other.Start(harness.streams());
    other.Send(Whole(0));
    other.HalfClose();
    EXPECT_THAT(Outcomes(other), ElementsAre(One()));

    auto outcomes = std::async(std::launch::async, Outcomes, std::ref(client));
    client.HalfClose();
    EXPECT_EQ(outcomes.get().size(), 3);
  }
}

TEST(EncodeStreamTest, OnlyAStreamThatHoldsMemoryStalls) {
  Harness harness;
  TestClient idle;
  TestClient unread;
  TestClient unfinished;
  for (TestClient* client : {&idle, &unread, &unfinished}) client->Start(harness.streams());
  unread.Send(Whole(0));
  unread.AwaitNews();
  unfinished.Send(Header(0));
  while (!unfinished.is_read()) std::this_thread::yield();

  const auto pass = [&](int seconds) {
    harness.Pass(absl::Seconds(seconds));
    for (TestClient* client : {&idle, &unread, &unfinished}) client->stream().EndIfStalled();
  };
  pass(59);
  EXPECT_FALSE(unread.aborted() || unfinished.outcome());
  pass(2);
  while (!unread.aborted()) std::this_thread::yield();
  for (TestClient* client : {&unread, &unfinished}) {
    Outcomes(*client);
    EXPECT_EQ(DetailsOf(client->outcome().value_or(absl::OkStatus())).cause, Cause::kStalled);
  }
  EXPECT_FALSE(idle.outcome());
}

TEST(EncodeStreamTest, DrainingFinishesTheBatchThatHasStarted) {
  Harness harness;
  TestClient client;
  client.Start(harness.streams());
  client.Send(Whole(0));
  client.Send(Header(1));
  client.stream().Drain();
  client.Send(With({}, BytesOf({1})));
  EXPECT_THAT(Outcomes(client), ElementsAre(One(), One()));
  EXPECT_TRUE(absl::IsUnavailable(client.outcome().value_or(absl::OkStatus())));
}

// A CPU device whose lanes fail, as a GPU's do after a fatal error.
class BrokenDevice : public Device {
  class BrokenLane : public Lane {
    absl::Status Run(std::span<Job* const> /*jobs*/) override {
      return absl::InternalError("lost");
    }
  };

  const DeviceInfo& info() const override { return cpu_->info(); }
  uint64_t WorkingBytes(const kernels::Plan& plan, Space input, Space output) const override {
    return cpu_->WorkingBytes(plan, input, output);
  }
  absl::StatusOr<Memory> Allocate(Space space, uint64_t bytes) override {
    return cpu_->Allocate(space, bytes);
  }
  absl::StatusOr<Region> AllocateRegion(RegionKind kind, uint64_t bytes) override {
    return cpu_->AllocateRegion(kind, bytes);
  }
  absl::StatusOr<std::unique_ptr<Lane>> OpenLane(bool /*urgent*/) override {
    return std::make_unique<BrokenLane>();
  }

  std::unique_ptr<Device> cpu_ = OpenCpu(1);
};

TEST(EncodeStreamTest, FatalDeviceErrorIsReportedOnceAndFailsEveryBatch) {
  Harness harness({}, std::make_unique<BrokenDevice>());
  TestClient client;
  client.Start(harness.streams());
  for (uint64_t id = 0; id < 3; ++id) client.Send(Whole(id));
  client.HalfClose();
  EXPECT_THAT(Outcomes(client), ElementsAre("unavailable", "unavailable", "unavailable"));
  EXPECT_EQ(harness.fatal_errors(), 1);
}

TEST(WorkspacesTest, OnlyUnixSocketsAndLoopbackAreLocal) {
  for (const char* peer : {"unix:", "ipv4:127.0.0.1:4000", "ipv6:%5B::1%5D:4000"}) {
    EXPECT_TRUE(IsLocalPeer(peer)) << peer;
  }
  for (const char* peer : {"ipv4:172.17.0.1:4000", "ipv6:%5B::12%5D:4000", ""}) {
    EXPECT_FALSE(IsLocalPeer(peer)) << peer;
  }
}

}  // namespace
}  // namespace ketstream::server
