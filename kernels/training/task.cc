#include "kernels/training/task.h"

#include <format>

#include "absl/status/status_macros.h"
#include "kernels/error.h"
#include "kernels/training/procedures.h"

namespace ketstream::kernels::training {
namespace {

absl::Status CheckGradient(const Plan& plan, Task::Result result) {
  const Program& program = *plan.program;
  if (std::holds_alternative<Basis>(program.family)) {
    return Error(Cause::kBadEncoding,
                 std::format("{} has no gradient, since its rows are integers", program.encoding));
  }
  if (program.adjoint == nullptr) {
    return Error(Cause::kTooLarge, std::format("this {} has too many gates for a gradient, or for "
                                               "compiling one within --compile_memory",
                                               program.encoding));
  }
  if (result == Task::Result::kWholeGradient && plan.shape.input == ScalarType::kInt64) {
    return Error(Cause::kBadShape, "rows of int64 have no gradient; send them as float64");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Task> Task::From(Plan plan, std::span<const Observable> observables, Result result) {
  if (result != Result::kExpectations) {
    ABSL_RETURN_IF_ERROR(CheckGradient(plan, result));
  }
  Task task = {.plan = std::move(plan), .result = result};
  if (result == Result::kExpectations || !observables.empty()) {
    ABSL_ASSIGN_OR_RETURN(auto checked, Observables::From(observables, *task.plan.program,
                                                          result != Result::kExpectations));
    task.observables = std::make_shared<const Observables>(std::move(checked));
  }
  return task;
}

uint64_t Task::value_bytes() const {
  return observables != nullptr ? SizeOf(EntryType(plan.shape)) * observables->count
                                : plan.shape.state_bytes();
}

uint64_t Task::cotangents_offset() const { return RoundUp(plan.shape.input_bytes(), 16); }

uint64_t Task::row_gradient_offset() const {
  return RoundUp(plan.weight_values().size_bytes(), 16);
}

uint64_t Task::input_bytes() const {
  if (result == Result::kExpectations) return plan.shape.input_bytes();
  return cotangents_offset() + plan.shape.rows * value_bytes();
}

uint64_t Task::output_bytes() const {
  if (result == Result::kExpectations) return plan.shape.rows * value_bytes();
  if (result == Result::kWeightGradient) return plan.weight_values().size_bytes();
  return row_gradient_offset() + plan.shape.input_bytes();
}

std::unique_ptr<Procedure> Procedure::For(const Backend& backend, const Task& task,
                                          uint64_t group_bytes) {
  if (task.result != Task::Result::kExpectations) return ForGradient(backend, task, group_bytes);
  const auto make = task.observables->in_chain ? ForChainExpectations : ForExpectations;
  return make(backend, task, group_bytes);
}

}  // namespace ketstream::kernels::training
