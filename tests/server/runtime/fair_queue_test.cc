#include "server/runtime/fair_queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/batches.h"

namespace ketstream::server {
namespace {

using ::testing::ElementsAre;

class Listener : public WorkListener {
  void PartEnded(Work& /*work*/) override {}
  void Flush() override {}
};

// A submission is known by its time in seconds since the epoch.
void Push(FairQueue& queue, const std::shared_ptr<WorkListener>& listener,
          const std::vector<int64_t>& names, double seconds = 1, bool has_started = false) {
  for (const int64_t name : names) {
    queue.Push({nullptr, listener, seconds, absl::FromUnixSeconds(name)}, has_started);
  }
}

std::vector<int64_t> Pop(FairQueue& queue, size_t max_count, double max_seconds) {
  std::vector<int64_t> names;
  for (const Submission& each : queue.PopGroup(max_count, max_seconds)) {
    names.push_back(absl::ToUnixSeconds(each.since));
  }
  return names;
}

TEST(FairQueueTest, StreamsTakeTurnsAndTheirStepsMerge) {
  FairQueue queue;
  Push(queue, std::make_shared<Listener>(), {1, 2, 3, 4, 5});
  Push(queue, std::make_shared<Listener>(), {11, 12});
  EXPECT_THAT(Pop(queue, 3, 1000), ElementsAre(1, 11, 2));
  EXPECT_THAT(Pop(queue, 10, 2), ElementsAre(12, 3));
  EXPECT_THAT(Pop(queue, 10, 0.1), ElementsAre(4));
  queue.Close();
  EXPECT_THAT(Pop(queue, 10, 1000), ElementsAre(5));
  EXPECT_THAT(Pop(queue, 10, 1000), ElementsAre());
}

TEST(FairQueueTest, StartedWorkGoesFirstInItsFlowAndAWithdrawnFlowIsGone) {
  FairQueue queue;
  const auto kept = std::make_shared<Listener>();
  const auto withdrawn = std::make_shared<Listener>();
  Push(queue, withdrawn, {11, 12});
  Push(queue, kept, {2, 3});
  Push(queue, kept, {1}, 1, true);
  EXPECT_EQ(queue.Withdraw(withdrawn.get()).size(), 2);
  EXPECT_EQ(queue.size(), 3);
  EXPECT_THAT(Pop(queue, 10, 1000), ElementsAre(1, 2, 3));
}

TEST(FairQueueTest, BusyFlowsGetEqualTimesAndATinyStepOvertakesThem) {
  testing::Random random(3);
  FairQueue queue;
  constexpr int kFlows = 50;
  for (int i = 0; i < kFlows; ++i) {
    Push(queue, std::make_shared<Listener>(), {i, i},
         static_cast<double>(testing::Between(random, 2, 10)));
  }
  const auto tiny = std::make_shared<Listener>();
  std::vector<double> times(kFlows);
  for (int round = 0; round < 500; ++round) {
    Push(queue, tiny, {-1}, 0.001);
    int waited = 0;
    for (bool served = false; !served || waited < 20; ++waited) {
      const Submission next = queue.PopGroup(1, 0).front();
      if (next.listener == tiny) {
        ASSERT_LE(waited, 3);
        served = true;
        continue;
      }
      times[absl::ToUnixSeconds(next.since)] += next.seconds;
      queue.Push(next, true);
    }
  }
  EXPECT_LE(std::ranges::max(times) - std::ranges::min(times), 20);
}

}  // namespace
}  // namespace ketstream::server
