// The work of a Gram batch. It makes a matrix, with a part for each tile, or keeps rows for later
// matrices. One reservation of memory serves all of the tiles, and the next part starts whenever a
// slot for its result is free. So a slow reader pauses only its own matrix.
#pragma once

#include <memory>
#include <vector>

#include "kernels/operations/gram/tiling.h"
#include "kernels/operations/shared/row_check.h"
#include "kernels/work/array.h"
#include "kernels/work/work.h"

namespace ketstream::kernels {

// The rows that make one side of a matrix.
struct Operand {
  Plan plan;
  Buffer rows;
  // The features of all the rows, in the engine's space, if they are kept.
  Memory kept;
  Features features;
};

class GramWork : public Work {
 public:
  // The work of a reference has no tiles. It makes the rows' features if there is memory to spare
  // for them.
  static std::unique_ptr<GramWork> ForReference(const Backend& backend, const Plan& plan,
                                                Places places, Ticket replaces);
  // With no `reference`, the matrix is that of the rows against themselves.
  static std::unique_ptr<GramWork> ForMatrix(const Backend& backend, const Plan& plan,
                                             Places places,
                                             std::shared_ptr<const Operand> reference);

  const Operand& own() const { return own_; }

  std::string Purpose() const override;
  uint64_t inline_bytes() const override { return is_placed_ ? 0 : plan().shape.input_bytes(); }
  double EstimateSeconds() const override;
  int slots() const override { return chosen_.slots; }
  void Attach(Grant grant) override;
  std::span<std::byte> InlineInput(uint64_t offset) override;
  absl::Status Inspect(uint64_t bytes) override;
  bool done() const override { return unchecked_ == 0 && chosen_.tiling.done(); }
  Output FinishPart() override;

 private:
  // One way to do the work, and where its arrays then are. Inline rows start the host memory.
  struct Arrangement {
    Features features;
    Tiling tiling;
    int slots = 1;
    int slices = 1;
    // The most rows that are staged at once.
    int64_t strip_rows = 0;
    uint64_t slot_bytes = 0;
    uint64_t results = 0;
    // The offsets from here on are in the backend's space.
    uint64_t panel = 0;
    uint64_t passing = 0;
    uint64_t sums = 0;
    uint64_t staging = 0;
    uint64_t scratch = 0;
    uint64_t entries = 0;
  };

  GramWork(const Backend& backend, const Plan& plan, Places places,
           std::shared_ptr<const Operand> reference);

  bool is_reference() const { return need().use == Use::kReference; }
  const Operand& columns() const { return reference_ != nullptr ? *reference_ : own_; }
  int LongestEdge(const Features& features) const;
  uint64_t MatrixBytes() const;
  // Each Offer adds a choice of memory, unless it needs as much as the one before.
  void OfferReference(const Features& features, bool keeps);
  void OfferMatrix(const Features& features, const Tiling& tiling);
  void Offer(Arrangement arrangement, int64_t strip_rows, Layout layout);

  void PlanPart(Agenda& agenda) override;
  std::optional<RowsInUse> rows_in_use() const override { return checking_; }
  void PlanCheck(Agenda& agenda);
  // Where kernels find the rows of `strip`, which start at `first`.
  const std::byte* Stage(const Operand& side, int64_t first, const Plan& strip,
                         Agenda& agenda) const;
  Loops FeatureLoops(const Plan& strip, const Features& features, const Arrays& arrays) const;
  void PlanStrip(const Operand& side, int64_t first, int count, std::byte* features,
                 Agenda& agenda) const;
  void PlanTile(const Rectangle& rectangle, Agenda& agenda);
  std::byte* At(uint64_t offset) const { return blocks_[space_].get() + offset; }
  std::byte* InPanel(int64_t row) const;

  const Backend& backend_;
  const Space space_;
  const bool is_placed_;
  Operand own_;
  std::shared_ptr<const Operand> reference_;
  RowCheck check_;
  // A circuit's angles, and rows in a place, are checked a strip at a time, in parts that come
  // before any tile. These are the rows that remain, and the strip that is being checked.
  int64_t unchecked_;
  std::optional<RowsInUse> checking_;
  // What every arrangement starts with.
  Layout common_;
  // The whole matrix, if it has a place. Otherwise its tiles go inline.
  std::optional<Array> matrix_;
  // One for each choice of memory.
  std::vector<Arrangement> arrangements_;
  Arrangement chosen_;
  PerSpace<Memory> blocks_;
  int64_t tiles_ = 0;
  Output output_;
};

}  // namespace ketstream::kernels
