// The operation that gives each row's state vector.
#include "common/error.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

absl::StatusOr<Task> CheckStates(Plan plan, const Arguments& arguments) {
  if (!arguments.observables.empty())
    return Error(Cause::kBadFraming, "it has observables, but not the role expect or gradient");
  const Shape shape = plan.shape;
  return Task{std::move(plan),
              PackedArrays::Unaligned(RowsOf(shape)),
              {{{"states", shape.output, shape.rows, shape.amplitudes()}}}};
}

// The states are written straight to the output, so all rows make one group.
class States : public Procedure {
 public:
  static std::unique_ptr<Procedure> For(const Backend& backend, const Task& task,
                                        uint64_t /*group_bytes*/) {
    return std::make_unique<States>(backend, task.plan);
  }
  States(const Backend& backend, Plan plan) : backend_(backend), plan_(std::move(plan)) {}

  uint64_t scratch_bytes() const override { return backend_.ScratchBytes(plan_); }
  int64_t group_rows() const override { return std::max<int64_t>(plan_.shape.rows, 1); }
  bool can_shrink() const override { return false; }
  Loops GroupAt(int64_t /*first_row*/, const Arrays& arrays) const override {
    return backend_.WriteStates(plan_, arrays);
  }

 private:
  const Backend& backend_;
  const Plan plan_;
};

}  // namespace

const Operation operations::kStates = {"states", {}, CheckStates, States::For};

}  // namespace ketstream::kernels
