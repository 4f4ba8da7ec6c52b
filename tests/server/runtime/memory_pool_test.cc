#include "server/runtime/memory_pool.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>

#include "common/error.h"
#include "tests/support/batches.h"

namespace ketstream::server {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20U;
constexpr Bytes kAll = {8 * kMiB, 8 * kMiB};
using Granted = std::future<absl::StatusOr<Grant>>;

// The CPU device gives host memory for either space, which is all that the accounting needs.
class MemoryPoolTest : public ::testing::Test {
 protected:
  explicit MemoryPoolTest(absl::Duration keep_idle = absl::InfiniteDuration())
      : pool_(*device_, {{kAll, kAll, kAll, kAll}, keep_idle}) {}

  Granted Reserve(const Need& need) {
    const auto promise = std::make_shared<std::promise<absl::StatusOr<Grant>>>();
    absl::StatusOr<MemoryPool::Answer> answer = pool_.Reserve(
        need, [] { return "a test"; },
        [promise](absl::StatusOr<Grant> grant) { promise->set_value(std::move(grant)); });
    ticket_ = answer.ok() ? answer->ticket : 0;
    if (!answer.ok()) {
      promise->set_value(answer.status());
    } else if (answer->grant) {
      promise->set_value(*std::move(answer->grant));
    }
    return promise->get_future();
  }
  Granted Reserve(uint64_t host, uint64_t device = 0) {
    return Reserve({.choices = {{host * kMiB, device * kMiB}}});
  }

  absl::StatusOr<Region> AddRegion(uint64_t host) {
    auto promise = std::make_shared<std::promise<absl::StatusOr<Region>>>();
    pool_.AllocateRegion(
        RegionKind::kHostDescriptor, host * kMiB,
        [promise](absl::StatusOr<Region> region) { promise->set_value(std::move(region)); });
    return promise->get_future().get();
  }

  uint64_t Waiting() { return pool_.usage().waiting; }

  MemoryPool& pool() { return pool_; }
  Ticket last_ticket() const { return ticket_; }

 private:
  std::unique_ptr<Device> device_ = OpenCpu(1);
  MemoryPool pool_;
  Ticket ticket_ = 0;
};

TEST_F(MemoryPoolTest, BlockSizesWasteAQuarterAtMost) {
  testing::Random random(1);
  for (int i = 0; i < 1000; ++i) {
    const uint64_t bytes = (random() >> testing::Between(random, 1, 49)) + 16384;
    EXPECT_GE(Budget::BlockSize(bytes), bytes);
    EXPECT_LE(Budget::BlockSize(bytes), bytes + bytes / 4);
  }
}

TEST_F(MemoryPoolTest, BlocksAreReused) {
  const std::byte* first = Reserve(1).get()->blocks.host.get();
  // The pool's thread may be the last to let go of it.
  while (pool().usage().cached.host == 0) std::this_thread::yield();
  Granted again = Reserve({.choices = {{kMiB - 5, 0}}});
  ASSERT_EQ(again.wait_for(std::chrono::seconds(0)), std::future_status::ready);
  EXPECT_EQ(again.get()->blocks.host.get(), first);
}

TEST_F(MemoryPoolTest, BothSpacesAreReservedTogether) {
  Grant held = *Reserve(0, 6).get();
  Granted waiting = Reserve(4, 4);
  EXPECT_EQ(Waiting(), 1);
  EXPECT_EQ(pool().usage().batches.host, 0);
  held = {};
  EXPECT_TRUE(waiting.get().ok());
}

TEST_F(MemoryPoolTest, SmallBatchesOvertakeALargeOneWithoutStarvingIt) {
  Grant held = *Reserve(3).get();
  Granted large = Reserve(6);
  const Grant overtaker = *Reserve(2).get();
  Granted too_much = Reserve(1);
  EXPECT_EQ(Waiting(), 2);
  held = {};
  Grant granted = *large.get();
  EXPECT_EQ(Waiting(), 1);
  granted = {};
  EXPECT_TRUE(too_much.get().ok());
}

TEST_F(MemoryPoolTest, CancelledReservationBlocksNoOther) {
  const Grant held = *Reserve(4).get();
  Reserve(8);
  const Ticket ticket = last_ticket();
  Granted small = Reserve(1);
  EXPECT_EQ(Waiting(), 2);
  pool().Cancel(ticket);
  EXPECT_TRUE(small.get().ok());
}

TEST_F(MemoryPoolTest, CacheMakesWayAndStaysWithinTheBudget) {
  testing::Random random(2);
  for (int i = 0; i < 100; ++i) {
    const Grant lease = *Reserve(testing::Between(random, 1, 8)).get();
    EXPECT_LE(pool().usage().batches.host + pool().usage().cached.host, 8 * kMiB);
  }
}

TEST_F(MemoryPoolTest, RegionsNeverWaitAndNothingWaitsForThem) {
  absl::StatusOr<Region> region = AddRegion(6);
  ASSERT_TRUE(region.ok());
  const ErrorDetails details = DetailsOf(AddRegion(4).status());
  EXPECT_EQ(details.cause, Cause::kOutOfMemory);
  EXPECT_EQ(details.bytes_needed, 4 * kMiB);
  EXPECT_THAT(Reserve(4).get().status().message(),
              ::testing::HasSubstr("workspaces and Gram references leave 2097152"));
  region = Region{};
  EXPECT_TRUE(Reserve(8).get().ok());
}

class ForgetfulPoolTest : public MemoryPoolTest {
 protected:
  ForgetfulPoolTest() : MemoryPoolTest(absl::ZeroDuration()) {}
};

TEST_F(ForgetfulPoolTest, IdleBlocksAreFreedOnlyOnceTheGpuIsQuiet) {
  Grant busy = *Reserve(0, 6).get();
  ASSERT_TRUE(Reserve(1).get().ok());
  while (pool().usage().batches.host > 0) std::this_thread::yield();
  // The pool looks every 10 ms.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_EQ(pool().usage().cached.host, kMiB);
  busy = {};
  while (pool().usage().cached != Bytes()) std::this_thread::yield();
}

}  // namespace
}  // namespace ketstream::server
