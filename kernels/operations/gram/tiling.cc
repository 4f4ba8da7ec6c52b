#include "kernels/operations/gram/tiling.h"

#include <algorithm>

namespace ketstream::kernels {

Tiling::Tiling(int64_t rows, int64_t columns, bool symmetric, int edge, int strips)
    : rows_(rows),
      columns_(columns),
      symmetric_(symmetric),
      edge_(edge),
      strips_(strips),
      row_(FirstRow()) {}

int64_t Tiling::panel_rows() const { return std::min<int64_t>(rows_, strips_ * edge_); }

int64_t Tiling::passing_rows() const {
  return std::min<int64_t>(edge_, columns_ - (symmetric_ ? panel_rows() : 0));
}

void Tiling::Advance() {
  row_ -= edge_;
  if (row_ >= panel_) return;
  column_ += edge_;
  if (column_ >= columns_) {
    panel_ = PanelEnd();
    column_ = symmetric_ ? panel_ : 0;
  }
  row_ = FirstRow();
}

Rectangle Tiling::tile() const {
  return {row_, column_, static_cast<int>(std::min<int64_t>(edge_, rows_ - row_)),
          static_cast<int>(std::min<int64_t>(edge_, columns_ - column_))};
}

int64_t Tiling::PanelEnd() const { return std::min(rows_, panel_ + panel_rows()); }

int64_t Tiling::FirstRow() const {
  return columns_in_panel() ? column_ : (PanelEnd() - 1) / edge_ * edge_;
}

}  // namespace ketstream::kernels
