#include "kernels/operations/operation.h"

#include "kernels/operations/shared/grouped_work.h"

namespace ketstream::kernels {

std::shared_ptr<Work> PlanWork(const Operation& operation, const Backend& backend, const Task& task,
                               Places places) {
  if (const auto* whole = std::get_if<Operation::PlanWhole>(&operation.plan))
    return (*whole)(backend, task, std::move(places));
  return std::make_shared<GroupedWork>(backend, task, std::move(places),
                                       std::get<Operation::PlanGroups>(operation.plan));
}

}  // namespace ketstream::kernels
