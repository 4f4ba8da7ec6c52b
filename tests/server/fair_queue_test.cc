#include "server/engine/fair_queue.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace ketstream::server {
namespace {

using ::testing::ElementsAre;

class Listener : public JobListener {
  void Finished(Job& /*job*/) override {}
  void Flush() override {}
};

// Each job has 40 bytes of input and output, and is known by its first row.
void Push(FairQueue& queue, const std::shared_ptr<Listener>& listener,
          const std::vector<uint64_t>& names) {
  for (const uint64_t name : names) {
    auto job = std::make_shared<Job>();
    job->plan.shape = {.rows = 1, .columns = 1, .qubits = 1};
    job->first_row = name;
    queue.Push({job, listener});
  }
}

std::vector<uint64_t> Pop(FairQueue& queue, size_t max_jobs, uint64_t max_bytes) {
  std::vector<uint64_t> names;
  for (const Submission& each : queue.PopGroup(max_jobs, max_bytes))
    names.push_back(each.job->first_row);
  return names;
}

TEST(FairQueueTest, StreamsTakeTurnsAndTheirJobsMerge) {
  FairQueue queue;
  Push(queue, std::make_shared<Listener>(), {1, 2, 3, 4, 5});
  Push(queue, std::make_shared<Listener>(), {11, 12});
  EXPECT_THAT(Pop(queue, 3, 1000), ElementsAre(1, 11, 2));
  EXPECT_THAT(Pop(queue, 10, 80), ElementsAre(12, 3));
  EXPECT_THAT(Pop(queue, 10, 1), ElementsAre(4));
  queue.Close();
  EXPECT_THAT(Pop(queue, 10, 1000), ElementsAre(5));
  EXPECT_THAT(Pop(queue, 10, 1000), ElementsAre());
}

}  // namespace
}  // namespace ketstream::server
