#include "server/service/reply_queue.h"

#include <gtest/gtest.h>

namespace ketstream::server {
namespace {

class ReplyQueueTest : public ::testing::Test {
 protected:
  Batch& Add(bool settled, bool may_wait) {
    const auto batch = std::make_shared<Placeholder>();
    batch->admitted = absl::InfiniteFuture();
    batch->settled = settled;
    batch->reply_may_wait = may_wait;
    queue_.Push(batch);
    return *batch;
  }

  bool Goes() const { return queue_.HasResponse(); }

 private:
  struct Placeholder : Batch {
    Placeholder() : Batch(v1::Batch()) {}
    void Attach(MemoryPool::Lease /*lease*/) override {}
    void Count(const Engine& /*engine*/, Metrics& /*metrics*/) override {}
    bool Respond(std::string_view /*device*/, v1::EncodeResponse& /*response*/) override {
      return true;
    }
  };

  ReplyQueue queue_;
};

TEST_F(ReplyQueueTest, RepliesWaitUpToTheFirstThatMayNot) {
  Add(true, true);
  EXPECT_TRUE(Goes()) << "there is nothing to wait for";
  Add(true, true);
  Batch& last = Add(false, false);
  Add(false, true);
  EXPECT_FALSE(Goes());
  last.settled = true;
  EXPECT_TRUE(Goes());
}

TEST_F(ReplyQueueTest, SlowOrFailedBatchDoesNotWait) {
  Batch& first = Add(true, true);
  Add(false, false);
  first.status = absl::InternalError("failed");
  EXPECT_TRUE(Goes());
  first.status = absl::OkStatus();
  EXPECT_FALSE(Goes());
  first.admitted = absl::InfinitePast();
  EXPECT_TRUE(Goes());
}

}  // namespace
}  // namespace ketstream::server
