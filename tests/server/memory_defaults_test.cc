#include "server/memory_defaults.h"

#include <gtest/gtest.h>

namespace ketstream::server {
namespace {

constexpr uint64_t kMebibyte = uint64_t{1} << 20U;

// As the flags leave them.
ServerOptions Unset() { return {.limits = {.plan = {.compile_bytes = 0}, .circuit_bytes = 0}}; }

uint64_t BudgetsOf(const ServerOptions& options) {
  return options.fleet.host_memory + options.limits.circuit_bytes +
         options.limits.plan.compile_bytes + options.buffer_memory;
}

TEST(MemoryDefaultsTest, BudgetsTogetherLeaveRoomForTheProcessOnAnyMachine) {
  for (uint64_t memory = 512 * kMebibyte; memory < kMebibyte << 22U; memory += memory / 7) {
    for (const int cores : {1, 8, 64}) {
      for (int gpus = 0; gpus <= 8 && 1024 * kMebibyte * gpus <= memory; ++gpus) {
        ServerOptions options = Unset();
        EXPECT_LE(ChooseMemoryDefaults({memory, cores, gpus}, options), memory);
        EXPECT_LE(BudgetsOf(options) + (64 + 256 * gpus) * kMebibyte, memory);
      }
    }
  }
}

TEST(MemoryDefaultsTest, LargeMachineTakesEveryCircuitAndGivesBatchesHalf) {
  ServerOptions options = Unset();
  ChooseMemoryDefaults({16'384 * kMebibyte, 16, 1}, options);
  EXPECT_EQ(options.fleet.host_memory, 8192 * kMebibyte);
  EXPECT_EQ(options.limits.circuit_bytes, 256 * kMebibyte);
  EXPECT_EQ(options.limits.plan.compile_bytes, kernels::circuit::kMostCompileBytes);
  EXPECT_EQ(options.stream_window, 4 * kMebibyte);
}

TEST(MemoryDefaultsTest, OthersMakeRoomForAFlagAndOneThatIsTooLargeShows) {
  for (const auto [host, fits] : {std::pair(1700U, true), {2000U, false}}) {
    ServerOptions options = Unset();
    options.fleet.host_memory = host * kMebibyte;
    EXPECT_EQ(ChooseMemoryDefaults({2048 * kMebibyte, 2}, options) <= 2048 * kMebibyte, fits);
    EXPECT_EQ(options.fleet.host_memory, host * kMebibyte);
  }
}

}  // namespace
}  // namespace ketstream::server
