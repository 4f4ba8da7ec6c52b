// The work of an operation that takes its rows in groups. It has at least one part for each group.
// The first copies the inputs in, and the last copies the outputs out.
#pragma once

#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {

class GroupedWork : public Work {
 public:
  // Offers the engine a choice of memory for each of several sizes of group.
  GroupedWork(const Backend& backend, const Task& task, Places places, Operation::PlanGroups plan);

  std::string Purpose() const override;
  uint64_t inline_bytes() const override { return rows().inline_bytes(); }
  double EstimateSeconds() const override;
  void Attach(Grant grant) override;
  std::span<std::byte> InlineInput(uint64_t offset) override;
  bool done() const override { return next_.first_row > 0 && next_.first_row >= plan().shape.rows; }
  Output FinishPart() override;

 private:
  // One for a packed run, and otherwise one for each of the task's arrays.
  using Runs = absl::InlinedVector<Array, 2>;

  Runs RunsOf(const PackedArrays& arrays, Place first, std::span<const Buffer> further);
  const Array& rows() const { return input_runs_.front(); }
  void PlanPart(Agenda& agenda) override;
  std::optional<RowsInUse> rows_in_use() const override {
    return RowsInUse{rows().for_kernels(), space_, running_row_};
  }

  const Space space_;
  const PackedArrays inputs_;
  const PackedArrays outputs_;
  // The layout of all but the scratch, which comes last.
  Layout layout_;
  Runs input_runs_;
  Runs output_runs_;
  uint64_t scratch_offset_ = 0;
  Memory scratch_;
  // One for each choice of memory, and after Attach only the chosen one.
  absl::InlinedVector<std::unique_ptr<Procedure>, 1> procedures_;
  GroupPosition next_;
  // The first row of the part that was planned last.
  int64_t running_row_ = 0;
};

}  // namespace ketstream::kernels
