#include "kernels/cpu/kernels.h"

#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {

uint64_t Kernels::ScratchBytes(const Plan& plan) const {
  const auto* recipe = std::get_if<Interpreted>(&plan.recipe());
  return recipe != nullptr ? CircuitScratchBytes(plan.shape, *recipe, pool_.threads()) : 0;
}

Loops Kernels::CheckAngles(const Plan& plan, const Arrays& arrays) const {
  return Only(LoopOf({plan, arrays.input, nullptr, &pool_, arrays.scratch},
                     std::get<Interpreted>(plan.recipe())));
}

Loops Kernels::WriteStates(const Plan& plan, const Arrays& arrays) const {
  const std::optional<Plan> start = plan.Start();
  Loops loops = start ? WriteStates(*start, arrays) : Loops();
  const Task task = {plan, arrays.input, arrays.output, &pool_, arrays.scratch};
  loops.push_back(
      std::visit([&](const auto& recipe) { return LoopOf(task, recipe); }, plan.recipe()));
  return loops;
}

}  // namespace ketstream::kernels::cpu
