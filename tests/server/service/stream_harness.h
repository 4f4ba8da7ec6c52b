// A stream on a real CPU engine, with the test as its transport and its clock.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <optional>

#include "server/service/doorbells.h"
#include "tests/server/service/test_clock.h"

namespace ketstream::server {

class TestClient : public Transport {
 public:
  void Start(Streams& streams, Method method = Method::kEncode) {
    stream_ = *streams.Open(*this, {method});
    stream_->Start();
  }
  // As gRPC does when a call is cut.
  ~TestClient() override {
    if (stream_ == nullptr) return;
    stream_->OnCancel();
    while (Receive()) {
    }
  }

  BatchStream& stream() { return *stream_; }

  // Waits for the stream to read.
  void Send(v1::EncodeRequest request) { Deliver(&request); }
  void HalfClose() { Deliver(nullptr); }

  // Waits for a response. Nothing means that the stream has ended.
  std::optional<v1::EncodeResponse> Receive() {
    absl::ReleasableMutexLock lock(mutex_, absl::Condition(this, &TestClient::HasNews));
    if (written_ == nullptr) return std::nullopt;
    v1::EncodeResponse response = *std::exchange(written_, nullptr);
    const bool ok = !aborted_;
    lock.Release();
    stream_->OnWrite(ok);
    return response;
  }

  void AwaitNews() {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &TestClient::HasNews));
  }

  // Returns whether the stream is reading, and has no news.
  bool AwaitReadOrNews() {
    const auto either = [this] { return IsRead() || HasNews(); };
    const absl::MutexLock lock(mutex_, absl::Condition(&either));
    return !HasNews();
  }

  bool is_read() {
    const absl::MutexLock lock(mutex_);
    return reading_ != nullptr;
  }
  bool aborted() {
    const absl::MutexLock lock(mutex_);
    return aborted_;
  }
  std::optional<absl::Status> outcome() {
    const absl::MutexLock lock(mutex_);
    return outcome_;
  }

 private:
  void Read(v1::EncodeRequest& request) override {
    const absl::MutexLock lock(mutex_);
    EXPECT_TRUE(reading_ == nullptr && !outcome_);
    reading_ = &request;
  }
  bool Write(const v1::EncodeResponse& response) override {
    const absl::MutexLock lock(mutex_);
    EXPECT_TRUE(written_ == nullptr && !outcome_);
    written_ = &response;
    return false;
  }
  void Abort() override {
    const absl::MutexLock lock(mutex_);
    aborted_ = true;
  }
  void End(const absl::Status& status) override {
    const absl::MutexLock lock(mutex_);
    EXPECT_TRUE(written_ == nullptr && !outcome_);
    outcome_ = status;
  }

  void Deliver(v1::EncodeRequest* request) {
    absl::ReleasableMutexLock lock(mutex_, absl::Condition(this, &TestClient::IsRead));
    v1::EncodeRequest* target = std::exchange(reading_, nullptr);
    lock.Release();
    if (request != nullptr) *target = std::move(*request);
    stream_->OnRead(request != nullptr);
  }

  bool HasNews() const { return written_ != nullptr || outcome_; }
  bool IsRead() const { return reading_ != nullptr; }

  std::shared_ptr<BatchStream> stream_;
  absl::Mutex mutex_;
  v1::EncodeRequest* reading_ = nullptr;
  const v1::EncodeResponse* written_ = nullptr;
  bool aborted_ = false;
  std::optional<absl::Status> outcome_;
};

class Harness {
 public:
  explicit Harness(const Limits& limits = {}, std::unique_ptr<Device> device = OpenCpu(2),
                   uint64_t budget = uint64_t{256} << 20U)
      : limits_(limits),
        runtime_(MakeFleet(std::move(device), {.host = budget}), limits.OfPrograms()) {}

  Streams& streams() { return streams_; }
  Workspaces& workspaces() { return workspaces_; }

  // The client's end of a new doorbell.
  Descriptor OpenDoorbell(const std::string& workspace) { return *doorbells_->Open(workspace, {}); }

  uint64_t reserved_bytes() const {
    const MemoryPool::Usage usage = runtime_.fleet().engines().front()->memory().usage();
    return usage.batches.host + usage.references.host + usage.regions.host;
  }

  // Returns the ids of both.
  std::pair<std::string, uint64_t> OpenWorkspaceWithRegion() {
    const std::string id =
        workspaces_.Open({.who = {.peer = "unix:"}}, "", [](const absl::Status&) {})
            ->workspace_id();
    v1::AllocateRegionRequest request;
    request.set_kind(v1::REGION_KIND_HOST_DESCRIPTOR);
    request.set_bytes(1);
    std::promise<uint64_t> region;
    (*workspaces_.Use(id, {}))->AllocateRegion(request, [&](const auto& made) {
      region.set_value(made->region_id());
    });
    return {id, region.get_future().get()};
  }

  TestClock& clock() { return clock_; }
  int fatal_errors() const { return fatal_errors_; }

 private:
  std::unique_ptr<Fleet> MakeFleet(std::unique_ptr<Device> device, Bytes budget) {
    std::vector<std::unique_ptr<Engine>> engines;
    engines.push_back(*Engine::Create(
        std::move(device), {.name = "cpu",
                            .memory = {{budget, {.host = budget.host / 4}, budget, budget}},
                            .workspace_limit = budget,
                            .on_fatal = [this](const absl::Status&) { ++fatal_errors_; }}));
    return std::make_unique<Fleet>(std::move(engines));
  }

  std::atomic<int> fatal_errors_ = 0;
  Limits limits_;
  std::unique_ptr<DescriptorServer> descriptors_ = *DescriptorServer::Create({}, true);
  Runtime runtime_;
  Metrics metrics_{runtime_};
  Workspaces workspaces_{runtime_.fleet(), *descriptors_, metrics_, limits_};
  Admission admission_{limits_};
  TestClock clock_;
  Streams streams_{{runtime_, workspaces_, metrics_, limits_, admission_,
                    std::bind_front(&TestClock::Now, &clock_),
                    std::bind_front(&TestClock::Later, &clock_)}};
  std::unique_ptr<Doorbells> doorbells_ = *Doorbells::Create(streams_, metrics_);
};

}  // namespace ketstream::server
