// The gradient of any result that is a function of the states, by the adjoint method. A group's
// states are made again, the result's cotangents become the states', and both go back through the
// circuit. kernels/compiler/adjoint_code.h has the mathematics.
//
// An operation gets a gradient by saying how its cotangents become the states', in a Pullback.
// That gives it a Jacobian too: each output in turn has the cotangent 1 and the others 0, and the
// rows' gradients of the weights are kept apart.
#pragma once

#include <functional>

#include "kernels/operations/expectations/applied.h"
#include "kernels/operations/gradient/jobs.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {

// What a pullback reads beside the group's states.
struct PullbackArrays {
  // The client's cotangents for the group. In a Jacobian there is one for each row, which is 1.
  const std::byte* given;
  // In a Jacobian, the output that has that cotangent.
  std::optional<int64_t> only_output;
  AppliedArrays of_observables;
};

struct Pullback {
  // Adds the jobs that set `group.cotangents`, times `group.scales`.
  std::function<void(const GradientGroup& group, const PullbackArrays& arrays, Sequence& sequence)>
      apply;
  // Null unless the result is expectations. Their coefficients count towards the scales.
  std::shared_ptr<const Observables> observables;
  // A way to the gradient that needs no whole state vector, or null.
  std::shared_ptr<const ChosenMethod> method = nullptr;
  // JacobianTask sets this. It is 0 for a gradient.
  int64_t jacobian_outputs = 0;

  uint64_t bytes() const;
};

// Refuses a plan that has no gradient.
absl::Status CheckDifferentiable(const Plan& plan, const Arguments& arguments);

// The inputs are the rows, `columns` cotangents of `type` for each, and any matrices. The outputs
// are the weights' gradient and, if it is wanted, the rows'.
Task GradientTask(Plan plan, const Arguments& arguments, ScalarType type, int64_t columns,
                  Pullback pullback);

// The most numbers in one row's Jacobian.
inline constexpr int64_t kMaxJacobianEntries = int64_t{1} << 26;

// For a real result with `outputs` columns. The inputs are the rows and any matrices. The outputs
// are the derivatives by the weights, as [row][output][weight], and if they are wanted those by the
// row's values, likewise.
absl::StatusOr<Task> JacobianTask(Plan plan, const Arguments& arguments, int64_t outputs,
                                  Pullback pullback);

// For either kind of task.
std::unique_ptr<Procedure> PlanGradient(const Backend& backend, const Task& task,
                                        uint64_t group_bytes);

}  // namespace ketstream::kernels
