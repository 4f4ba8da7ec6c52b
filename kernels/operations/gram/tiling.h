// The order in which a Gram matrix's tiles are computed.
#pragma once

#include <cstdint>

#include "kernels/work/work.h"

namespace ketstream::kernels {

// The matrix's rows are taken a *panel* at a time, whose features are kept in *strips* of `edge`
// rows. The columns pass by each panel a strip at a time, so their features are made once for each
// panel. With two strips to a panel, the tiles go in this order:
//
//   general          symmetric
//   2  4  6  8       1  3  5  7
//   1  3  5  7       .  2  4  6
//   10 12 14 16      .  .  8  10
//   9  11 13 15      .  .  .  9
//
// A symmetric matrix has tiles only on and above its diagonal, and the columns that are a panel's
// own rows use its features.
class Tiling {
 public:
  Tiling() = default;
  Tiling(int64_t rows, int64_t columns, bool symmetric, int edge, int strips);

  int edge() const { return edge_; }
  // The most rows that a panel has, and that a strip of columns outside the panel has.
  int64_t panel_rows() const;
  int64_t passing_rows() const;

  bool done() const { return panel_ >= rows_ || columns_ == 0; }
  void Advance();

  // The methods from here on describe the current tile.
  Rectangle tile() const;
  int64_t panel_start() const { return panel_; }
  bool columns_in_panel() const { return symmetric_ && column_ < PanelEnd(); }
  // Whether the tile is the first to use its rows' features, or those of its passing columns.
  bool new_rows() const { return column_ == (symmetric_ ? row_ : 0); }
  bool new_columns() const { return !columns_in_panel() && row_ == FirstRow(); }

 private:
  int64_t PanelEnd() const;
  // A column's tiles go upwards, so that in the panel the first is the one that makes its features.
  int64_t FirstRow() const;

  int64_t rows_ = 0;
  int64_t columns_ = 0;
  bool symmetric_ = false;
  int edge_ = 1;
  int strips_ = 1;
  int64_t panel_ = 0;
  int64_t column_ = 0;
  int64_t row_ = 0;
};

}  // namespace ketstream::kernels
