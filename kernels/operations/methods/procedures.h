// The procedures of a task that has a Method. method.h says what they do around it.
#pragma once

#include "kernels/operations/methods/choice.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {

inline bool TakesMethod(const Backend& backend, const Task& task) {
  return task.method != nullptr && task.method->On(backend, task.plan.shape.output) != nullptr;
}

// The output has the method's observables or, if it has only half as many columns, the variances
// from those moments.
std::unique_ptr<Procedure> PlanValuesByMethod(const Backend& backend, const Task& task,
                                              uint64_t group_bytes);

// For a task from GradientTask or JacobianTask.
std::unique_ptr<Procedure> PlanGradientByMethod(const Backend& backend, const Task& task,
                                                uint64_t group_bytes);

}  // namespace ketstream::kernels
