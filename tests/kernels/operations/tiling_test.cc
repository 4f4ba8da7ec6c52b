#include "kernels/operations/gram/tiling.h"

#include <gtest/gtest.h>

#include <map>

#include "tests/support/batches.h"

namespace ketstream::kernels {
namespace {

using testing::Between;

// Follows which rows' features are in each buffer, as a device would hold them.
void ExpectSound(int64_t rows, int64_t columns, bool symmetric, int edge, int strips) {
  Tiling tiling(rows, columns, symmetric, edge, strips);
  std::map<int64_t, int64_t> panel;
  int64_t passing = -1;
  std::vector<int> covered(rows * columns);
  for (; !tiling.done(); tiling.Advance()) {
    const Rectangle tile = tiling.tile();
    const int64_t offset = tile.row - tiling.panel_start();
    ASSERT_LE(offset + tile.rows, tiling.panel_rows());
    if (tiling.new_rows()) {
      ASSERT_FALSE(panel.contains(offset) && panel[offset] == tile.row) << "made twice";
      panel[offset] = tile.row;
    }
    if (tiling.new_columns()) passing = tile.column;
    ASSERT_EQ(panel.at(offset), tile.row);
    ASSERT_EQ(tiling.columns_in_panel() ? panel.at(tile.column - tiling.panel_start()) : passing,
              tile.column);
    ASSERT_TRUE(tiling.columns_in_panel() || tile.columns <= tiling.passing_rows());
    for (int64_t i = tile.row; i < tile.row + tile.rows; ++i) {
      for (int64_t j = tile.column; j < tile.column + tile.columns; ++j) {
        ++covered.at(i * columns + j);
        if (symmetric && tile.row != tile.column) ++covered.at(j * columns + i);
      }
    }
  }
  EXPECT_EQ(covered, std::vector(rows * columns, 1));
}

TEST(TilingTest, TilesCoverTheMatrixOnceAndFindTheirFeaturesInPlace) {
  testing::Random random(3);
  for (int trial = 0; trial < 3000; ++trial) {
    const bool symmetric = trial % 2 == 0;
    const int64_t rows = Between(random, 0, 40);
    const int64_t columns = symmetric ? rows : Between(random, 0, 40);
    const auto edge = static_cast<int>(Between(random, 1, 12));
    const auto strips = static_cast<int>(Between(random, 1, 4));
    SCOPED_TRACE(::testing::PrintToString(std::tuple(rows, columns, symmetric, edge, strips)));
    ExpectSound(rows, columns, symmetric, edge, strips);
  }
}

}  // namespace
}  // namespace ketstream::kernels
