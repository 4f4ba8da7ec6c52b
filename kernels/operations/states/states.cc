// The operation that gives each row's state vector.
#include "common/error.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"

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
  States(const Backend& backend, const Task& task, uint64_t /*group_bytes*/)
      : Procedure(backend, task) {
    LayOut(std::max<int64_t>(whole().rows, 1), backend.ScratchBytes(task.plan));
  }

 private:
  void AddLoops(Group& group) const override { group.WriteStates(group.Output(0)); }
};

}  // namespace

const Operation operations::kStates = {"states", {}, CheckStates, Procedure::Of<States>};

}  // namespace ketstream::kernels
