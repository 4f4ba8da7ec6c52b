#include "client/cpp/src/arena.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include "tests/support/batches.h"

namespace ketstream::client {
namespace {

constexpr uint64_t kMiB = uint64_t{1} << 20U;

// A GPU whose queued work finishes only when something waits for it.
class SlowGpu : public Gpu {
 public:
  int recorded() const { return recorded_; }
  int finished() const { return finished_; }
  int waits() const { return waits_; }

 private:
  class Mark : public Fence {
   public:
    explicit Mark(SlowGpu& gpu) : gpu_(gpu), number_(++gpu.recorded_) {}
    bool Passed() override { return gpu_.finished_ >= number_; }
    absl::Status Wait() override {
      gpu_.finished_ = std::max(gpu_.finished_, number_);
      return absl::OkStatus();
    }

   private:
    SlowGpu& gpu_;
    int number_;
  };

  absl::StatusOr<std::unique_ptr<Fence>> RecordFence() override {
    return std::make_unique<Mark>(*this);
  }
  absl::Status WaitForAll() override {
    finished_ = recorded_;
    ++waits_;
    return absl::OkStatus();
  }
  void AllowCaptures() override {}
  absl::StatusOr<Mapping> Allocate(size_t /*bytes*/) override { return Unused(); }
  const std::string& uuid() const override { return uuid_; }
  absl::StatusOr<Mapping> Import(const Descriptor& /*fd*/, size_t /*bytes*/) override {
    return Unused();
  }
  absl::StatusOr<Mapping> OpenIpcHandle(std::string_view /*handle*/) override { return Unused(); }
  absl::Status Copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/,
                    void* /*stream*/) override {
    return Unused();
  }
  static absl::Status Unused() { return absl::UnimplementedError("an arena doesn't call this"); }

  std::string uuid_;
  int recorded_ = 0;
  int finished_ = 0;
  int waits_ = 0;
};

Arena::AddRegion Budget(uint64_t left) {
  return [left](uint64_t bytes, absl::Time /*deadline*/) mutable -> absl::StatusOr<MappedRegion> {
    if (bytes > left) return absl::ResourceExhaustedError("no more");
    left -= bytes;
    return MappedRegion{left, bytes, {static_cast<std::byte*>(std::malloc(bytes)), std::free}};
  };
}

TEST(ArenaTest, SlotsNeverOverlapOrComeBackBeforeTheGpuIsDone) {
  testing::Random random(3);
  const auto gpu = std::make_shared<SlowGpu>();
  Arena arena(Budget(64 * kMiB), gpu, [](uint64_t /*region*/) {});
  std::vector<Slot> held;
  // Slots that were given back, each with the first fence that can cover it.
  std::vector<std::pair<Slot, int>> in_use;
  for (int step = 0; step < 3000; ++step) {
    if (held.size() > 8) {
      std::swap(held[testing::Between(random, 0, 8)], held.back());
      arena.Give(held.back());
      in_use.emplace_back(held.back(), gpu->recorded() + 1);
      held.pop_back();
    }
    const Slot slot = *arena.Take(testing::Between(random, 0, 2 * kMiB));
    std::erase_if(in_use, [&](const auto& each) { return each.second <= gpu->finished(); });
    const auto apart = [&](const Slot& other) {
      return other.data + other.bytes <= slot.data || slot.data + slot.bytes <= other.data;
    };
    ASSERT_TRUE(std::ranges::all_of(held, apart));
    ASSERT_TRUE(std::ranges::all_of(in_use, apart, &std::pair<Slot, int>::first));
    held.push_back(slot);
  }
  EXPECT_GT(gpu->finished(), 0);
}

TEST(ArenaTest, OnlyARegionThatWasUnusedForAWholePeriodIsReleased) {
  const auto gpu = std::make_shared<SlowGpu>();
  int released = 0;
  Arena arena(Budget(64 * kMiB), gpu, [&](uint64_t /*region*/) { ++released; });
  const auto trim_twice = [&] {
    arena.Trim();
    arena.Trim();
    return released;
  };
  const Slot slot = *arena.Take(kMiB);
  EXPECT_EQ(trim_twice(), 0);
  arena.Give(slot);
  arena.Trim();
  EXPECT_EQ(released, 0);
  EXPECT_EQ(gpu->waits(), 1) << "the GPU may still have read the slot";
  EXPECT_EQ(trim_twice(), 1);
  EXPECT_EQ(gpu->recorded(), 0) << "a fence would break the capture of a graph";
}

TEST(ArenaTest, WrittenOffSlotIsNeverReusedAndGoesWithItsRegion) {
  std::vector<uint64_t> released;
  Arena arena(Budget(64 * kMiB), nullptr, [&](uint64_t region) { released.push_back(region); });
  const Slot kept = *arena.Take(kMiB);
  const Slot dead = *arena.Take(kMiB);
  ASSERT_EQ(dead.region_id, kept.region_id);
  arena.WriteOff(dead);
  EXPECT_NE(arena.Take(kMiB)->data, dead.data);
  EXPECT_TRUE(released.empty());
  arena.Give(kept);
  EXPECT_NE(arena.Take(kMiB)->region_id, dead.region_id);
  EXPECT_EQ(released, std::vector{dead.region_id});
}

TEST(ArenaTest, SmallHostSlotsShareAPageAndLargerOnesHaveWholePages) {
  testing::Random random(5);
  Arena arena(Budget(64 * kMiB), nullptr, [](uint64_t /*region*/) {});
  const uint64_t page = getpagesize();
  for (int step = 0; step < 200; ++step) {
    EXPECT_EQ(arena.Take(testing::Between(random, 0, 256))->bytes, 256);
    const Slot large = *arena.Take(page + testing::Between(random, 0, 50'000));
    EXPECT_EQ(large.offset % page + large.bytes % page, 0);
  }
}

TEST(ArenaTest, UsesTheWholeBudgetThenFailsThenRecovers) {
  Arena arena(Budget(40 * kMiB), nullptr, [](uint64_t /*region*/) {});
  std::vector<Slot> held;
  for (auto slot = arena.Take(kMiB); slot.ok(); slot = arena.Take(kMiB)) held.push_back(*slot);
  EXPECT_EQ(held.size(), 40);
  for (const Slot& slot : held) arena.Give(slot);
  EXPECT_EQ(arena.taken_bytes(), 0);
  EXPECT_TRUE(arena.Take(8 * kMiB).ok());
}

}  // namespace
}  // namespace ketstream::client
