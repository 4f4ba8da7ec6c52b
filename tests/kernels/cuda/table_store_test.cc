#include "kernels/cuda/table_store.h"

#include <gtest/gtest.h>

#include <vector>

namespace ketstream::testing {
namespace {

using kernels::cuda::TableStore;
using Table = std::vector<std::byte>;

class TableStoreTest : public ::testing::Test {
 protected:
  std::shared_ptr<TableStore::Entry> Find(const std::shared_ptr<Table>& table) {
    return store_.Find(table, *table);
  }

  std::shared_ptr<Table> memory_ = std::make_shared<Table>(TableStore::kBytes);
  TableStore store_{{memory_, memory_->data()}};
};

TEST_F(TableStoreTest, KeepsATableUntilItsOwnerGoes) {
  const Table bytes(100);
  auto owner = std::make_shared<int>();
  store_.Find(owner, bytes)->is_filled = true;
  EXPECT_TRUE(store_.Find(owner, bytes)->is_filled);
  owner = std::make_shared<int>();
  EXPECT_FALSE(store_.Find(owner, bytes)->is_filled);
}

TEST_F(TableStoreTest, LiveTablesNeverOverlapAndAFullStoreRefuses) {
  std::vector<std::shared_ptr<Table>> live;
  int refused = 0;
  for (size_t i = 1; i < 400; ++i) {
    if (i % 3 == 0) live.erase(live.begin() + static_cast<int64_t>(i * 7 % live.size()));
    const auto table = std::make_shared<Table>(i * 104'729 % TableStore::kMostInTable + 1);
    const auto entry = Find(table);
    refused += entry == nullptr ? 1 : 0;
    if (entry == nullptr) continue;
    ASSERT_LE(entry->address + table->size(), memory_->data() + TableStore::kBytes);
    for (const auto& other : live) {
      const std::byte* address = Find(other)->address;
      ASSERT_TRUE(address + other->size() <= entry->address ||
                  entry->address + table->size() <= address);
    }
    live.push_back(table);
  }
  EXPECT_GT(refused, 0);
  live.clear();
  EXPECT_EQ(Find(std::make_shared<Table>(1))->address, memory_->data());
}

}  // namespace

}  // namespace ketstream::testing
