#include "server/runtime/fair_queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/runtime/turns.h"
#include "tests/support/batches.h"

namespace ketstream::server {
namespace {

using ::testing::ElementsAre;

// A queue with one consumer.
class Queue : ActiveUsers, public FairQueue {
 public:
  Queue() : FairQueue(*this, 1) {}
  std::vector<Submission> PopGroup(size_t max_count, double max_seconds) {
    return FairQueue::PopGroup(max_count, max_seconds, running_);
  }

 private:
  Running running_;
};

class Listener : public WorkListener {
 public:
  explicit Listener(UserKey user = 0) : user_(user) {}

 private:
  UserKey user() const override { return user_; }
  void PartEnded(Work& /*work*/) override {}
  void Flush() override {}

  UserKey user_;
};

// A submission is known by its time in seconds since the epoch.
void Push(FairQueue& queue, const std::shared_ptr<WorkListener>& listener,
          const std::vector<int64_t>& names, double seconds = 1, bool has_started = false) {
  for (const int64_t name : names) {
    queue.Push({nullptr, listener, seconds, absl::FromUnixSeconds(name)}, has_started);
  }
}

std::vector<int64_t> Pop(Queue& queue, size_t max_count, double max_seconds) {
  std::vector<int64_t> names;
  for (const Submission& each : queue.PopGroup(max_count, max_seconds)) {
    names.push_back(absl::ToUnixSeconds(each.since));
  }
  return names;
}

TEST(FairQueueTest, StreamsTakeTurnsAndTheirStepsMerge) {
  Queue queue;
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
  Queue queue;
  const auto kept = std::make_shared<Listener>();
  const auto withdrawn = std::make_shared<Listener>();
  Push(queue, withdrawn, {11, 12});
  Push(queue, kept, {2, 3});
  Push(queue, kept, {1}, 1, true);
  EXPECT_EQ(queue.Withdraw(*withdrawn).size(), 2);
  EXPECT_EQ(queue.size(), 3);
  EXPECT_THAT(Pop(queue, 10, 1000), ElementsAre(1, 2, 3));
}

TEST(FairQueueTest, UsersGetEqualTimesWhateverTheirStreamsAndSteps) {
  Queue queue;
  for (int i = 0; i < 12; ++i) Push(queue, std::make_shared<Listener>(0), {0, 0}, 3);
  Push(queue, std::make_shared<Listener>(1), {1}, 10);
  std::vector<double> times(3);
  const auto serve = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      const Submission next = queue.PopGroup(1, 0).front();
      times[absl::ToUnixSeconds(next.since)] += next.seconds;
      queue.Push(next, true);
    }
  };
  serve(1000);
  EXPECT_NEAR(times[0], times[1], 10);
  // A newcomer gets an even share from now on, and nothing for the past.
  Push(queue, std::make_shared<Listener>(2), {2}, 1);
  times = {0, 0, 0};
  serve(1000);
  EXPECT_NEAR(times[2], times[0], 20);
  EXPECT_NEAR(times[2], times[1], 20);
}

TEST(FairQueueTest, UserHasAllWorkersOnlyWhileAlone) {
  ActiveUsers active;
  FairQueue queue(active, 3);
  FairQueue other_queue(active, 3);
  // A closed queue returns nothing where an open one would wait.
  queue.Close();
  Push(queue, std::make_shared<Listener>(0), std::vector<int64_t>(20));
  std::vector<FairQueue::Running> workers(3);
  const auto busy_workers = [&] {
    int busy = 0;
    for (FairQueue::Running& each : workers) busy += queue.PopGroup(1, 0, each).empty() ? 0 : 1;
    return busy;
  };
  EXPECT_EQ(busy_workers(), 3);
  const auto newcomer = std::make_shared<Listener>(1);
  Push(other_queue, newcomer, {1});
  EXPECT_EQ(busy_workers(), 1);
  other_queue.Withdraw(*newcomer);
  EXPECT_EQ(busy_workers(), 3);
}

TEST(FairQueueTest, UsersShareTheTimeThatStepsTakeAndNotTheirEstimates) {
  ActiveUsers active;
  FairQueue queue(active, 1);
  for (const UserKey user : {0, 1})
    Push(queue, std::make_shared<Listener>(user), std::vector<int64_t>(400));
  std::array<int, 2> steps = {};
  FairQueue::Running running;
  for (int i = 0; i < 400; ++i) {
    const UserKey user = queue.PopGroup(1, 0, running).front().listener->user();
    ++steps.at(user);
    running.front().excess_seconds = user == 0 ? 2 : 0;
  }
  EXPECT_NEAR(steps[0], 100, 2);
}

TEST(FairQueueTest, UserBetweenTwoCallsStillCounts) {
  ActiveUsers active(absl::Hours(1));
  FairQueue queue(active, 3);
  queue.Close();
  const auto away = std::make_shared<Listener>(1);
  Push(queue, away, {1});
  queue.Withdraw(*away);
  Push(queue, std::make_shared<Listener>(0), std::vector<int64_t>(20));
  std::vector<FairQueue::Running> workers(2);
  EXPECT_FALSE(queue.PopGroup(1, 0, workers[0]).empty());
  EXPECT_TRUE(queue.PopGroup(1, 0, workers[1]).empty());
}

TEST(TurnsTest, UsersNthEntryGoesBeforeOthersLaterOnes) {
  struct Entry {
    UserKey user;
  };
  std::deque<Entry> queue;
  for (const UserKey user : {1, 1, 1, 1, 2, 3, 2, 2, 2, 2})
    queue.insert(PlaceInTurn(queue, user), {user});
  std::string order;
  for (const Entry& each : queue) order += std::to_string(each.user);
  EXPECT_EQ(order, "1231212122");
}

TEST(FairQueueTest, BusyFlowsGetEqualTimesAndATinyStepOvertakesThem) {
  testing::Random random(3);
  Queue queue;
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
