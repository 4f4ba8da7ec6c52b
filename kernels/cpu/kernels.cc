#include "kernels/cpu/kernels.h"

#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {

Loops Kernels::WriteStates(const Plan& plan, const Arrays& arrays) const {
  const Task task = {plan, arrays.input, arrays.output, &pool_};
  return Only(std::visit([&](const auto& recipe) { return LoopOf(task, recipe); }, plan.recipe()));
}

}  // namespace ketstream::kernels::cpu
