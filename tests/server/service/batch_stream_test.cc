#include <gmock/gmock.h>

#include <future>
#include <semaphore>

#include "tests/server/service/stream_harness.h"
#include "tests/support/batches.h"
#include "tests/support/failing_device.h"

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

TEST(BatchStreamTest, AnyMixOfBatchesInAnyChunksIsAnsweredInOrder) {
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

TEST(BatchStreamTest, TooMuchDataFailsItsBatchAndStrayDataEndsTheStream) {
  Harness harness;
  TestClient client;
  client.Start(harness.streams());
  client.Send(With(Header(0), BytesOf({1, 1})));
  client.Send(Whole(1));
  client.Send(With({}, "stray"));
  EXPECT_THAT(Outcomes(client), ElementsAre("bad_framing", One()));
  EXPECT_TRUE(absl::IsInvalidArgument(client.outcome().value_or(absl::OkStatus())));
}

TEST(BatchStreamTest, StreamIsNotReadWhileItsRepliesAreUnread) {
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

TEST(BatchStreamTest, OnlyAStreamThatHoldsMemoryStalls) {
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
    harness.clock().Pass(absl::Seconds(seconds));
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

TEST(BatchStreamTest, TimeBeforeADefinitionOpensIsNoStall) {
  Harness harness;
  TestClient client;
  client.Start(harness.streams());
  harness.clock().Pass(absl::Seconds(100));
  v1::EncodeRequest opening;
  opening.mutable_definition()->set_number(1);
  opening.mutable_definition()->set_size(100);
  client.Send(opening);
  while (!client.is_read()) std::this_thread::yield();

  harness.clock().Pass(absl::Seconds(59));
  client.stream().EndIfStalled();
  EXPECT_FALSE(client.outcome());
  harness.clock().Pass(absl::Seconds(2));
  client.stream().EndIfStalled();
  Outcomes(client);
  EXPECT_EQ(DetailsOf(client.outcome().value_or(absl::OkStatus())).cause, Cause::kStalled);
}

TEST(BatchStreamTest, DrainingFinishesTheBatchThatHasStarted) {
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

TEST(BatchStreamTest, RepliesThatMayWaitShareAMessageUntilTheirTimeIsUp) {
  // No batch ends before both of its pair are admitted. A reply with none behind it would go at
  // once.
  std::counting_semaphore<> may_end(0);
  const auto await_pair = [&](const kernels::Plan& /*plan*/) {
    may_end.acquire();
    return absl::OkStatus();
  };
  Harness harness({}, std::make_unique<testing::FailingDevice>(OpenCpu(2), await_pair));
  const auto place = harness.OpenWorkspaceWithRegion();
  TestClient client;
  client.Start(harness.streams());
  // A batch that may wait, and in the same request the header of one whose rows are still to come.
  const auto send_pair = [&](uint64_t id) {
    v1::EncodeRequest request = Header(id);
    request.mutable_route()->set_workspace_id(place.first);
    v1::Batch& first = *request.mutable_batches(0);
    first.set_reply_may_wait(true);
    first.mutable_input()->set_region_id(place.second);
    first.mutable_output()->set_region_id(place.second);
    first.mutable_output()->set_offset(64);
    *request.add_batches() = Header(id + 1).batches(0);
    client.Send(request);
    while (!client.is_read()) std::this_thread::yield();
    may_end.release(2);
  };
  const auto replies = [&] {
    return client.Receive().value_or(v1::EncodeResponse()).replies_size();
  };
  const v1::EncodeRequest rows = With({}, BytesOf({1}));

  send_pair(0);
  client.Send(rows);
  EXPECT_EQ(replies(), 2);
  send_pair(2);
  harness.clock().AwaitTimer();
  harness.clock().Pass(absl::Milliseconds(5));
  EXPECT_EQ(replies(), 1);
  client.Send(rows);
  EXPECT_EQ(replies(), 1);
  EXPECT_TRUE(harness.workspaces().Close(place.first).ok());
}

TEST(BatchStreamTest, WorkersAndThePoolCopyNoRows) {
  std::atomic<int> copies = 0;
  std::atomic<int> copies_elsewhere = 0;
  Harness harness({.stream_batches = 1});
  std::promise<std::thread::id> helper;
  harness.clock().Later(absl::ZeroDuration(),
                        [&] { helper.set_value(std::this_thread::get_id()); });
  const std::array allowed = {std::this_thread::get_id(), helper.get_future().get()};
  TestClient client;
  client.Start(harness.streams());
  const std::string rows = BytesOf(std::vector<double>(1000));
  for (int qubits = 1; qubits < 7; ++qubits) {
    // The request has the only reference, so it is released by the thread that has copied it. Each
    // batch waits for a new block, and each after the first for a worker to make room.
    v1::EncodeRequest request = Header(qubits, 1000, qubits);
    request.set_data(absl::MakeCordFromExternal(rows, [&] {
      ++copies;
      if (std::ranges::count(allowed, std::this_thread::get_id()) == 0) ++copies_elsewhere;
    }));
    client.Send(std::move(request));
    if (qubits > 1) client.Receive();
  }
  client.Receive();
  EXPECT_EQ(copies, 6);
  EXPECT_EQ(copies_elsewhere, 0);
}

v1::EncodeRequest GramOf(uint64_t id, v1::Role role, uint64_t rows) {
  v1::EncodeRequest request = With(Header(id, rows), BytesOf(std::vector<double>(rows)));
  request.mutable_batches(0)->set_role(role);
  return request;
}

TEST(BatchStreamTest, GramStreamsThatRunTogetherAreAnsweredOrCancelledAlone) {
  Harness harness({}, OpenCpu(2), uint64_t{2} << 20U);
  const auto run = [&](bool cancels) {
    TestClient client;
    client.Start(harness.streams(), Method::kGram);
    auto outcomes = std::async(std::launch::async, [&] {
      std::map<uint64_t, uint64_t> entries;
      while (const std::optional<v1::EncodeResponse> response = client.Receive()) {
        for (const v1::Reply& reply : response->replies()) {
          EXPECT_EQ(reply.error().message(), "");
          entries[reply.batch_id()] += reply.tile().rows() * reply.tile().columns();
          if (cancels && reply.batch_id() == 3) client.stream().OnCancel();
        }
      }
      return entries;
    });
    client.Send(GramOf(0, v1::ROLE_REFERENCE, 500));
    for (uint64_t id = 1; id < 4; ++id) client.Send(GramOf(id, v1::ROLE_QUERY, 100 * id));
    if (!cancels) client.HalfClose();
    const std::map<uint64_t, uint64_t> entries = outcomes.get();
    EXPECT_EQ(entries.at(2), 200 * 500);
    EXPECT_EQ(entries.at(3) == 300 * 500, !cancels);
  };
  {
    std::array<std::jthread, 6> threads;
    for (size_t i = 0; i < threads.size(); ++i) threads[i] = std::jthread(run, i % 2 == 0);
  }
  while (harness.reserved_bytes() > 0) std::this_thread::yield();
}

TEST(BatchStreamTest, FatalDeviceErrorIsReportedOnceAndFailsEveryBatch) {
  const auto lost = [](const kernels::Plan& /*plan*/) { return absl::DataLossError("lost"); };
  Harness harness({}, std::make_unique<testing::FailingDevice>(OpenCpu(1), lost));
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
