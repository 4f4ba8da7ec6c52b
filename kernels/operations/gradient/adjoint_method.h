// The gradient of any result that is a function of the states, by the adjoint method. A group's
// states are made again, the result's cotangents become the states', and both go back through the
// circuit. kernels/compiler/adjoint_code.h has the mathematics.
//
// An operation gets a gradient by saying how its cotangents become the states', in a Pullback.
#pragma once

#include <functional>

#include "kernels/operations/expectations/applied.h"
#include "kernels/operations/gradient/jobs.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {

// What a pullback reads beside the group's states.
struct PullbackArrays {
  // The client's cotangents for the group.
  const std::byte* given;
  AppliedArrays of_observables;
};

struct Pullback {
  // Adds the jobs that set `group.cotangents`, times `group.scales`.
  std::function<void(const GradientGroup& group, const PullbackArrays& arrays, Sequence& sequence)>
      apply;
  // Null unless the result is expectations. Their coefficients count towards the scales.
  std::shared_ptr<const Observables> observables;
};

// Refuses a plan that has no gradient.
absl::Status CheckDifferentiable(const Plan& plan, const Arguments& arguments);

// The inputs are the rows, `columns` cotangents of `type` for each, and any matrices. The outputs
// are the weights' gradient and, if it is wanted, the rows'.
Task GradientTask(Plan plan, const Arguments& arguments, ScalarType type, int64_t columns,
                  Pullback pullback);

std::unique_ptr<Procedure> PlanGradient(const Backend& backend, const Task& task,
                                        uint64_t group_bytes);

}  // namespace ketstream::kernels
