#include "kernels/cpu/kernels.h"

#include "kernels/chain/loops.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {

uint64_t Kernels::ScratchBytes(const Plan& plan) const {
  const auto* recipe = std::get_if<Interpreted>(&plan.recipe());
  return recipe != nullptr ? CircuitScratchBytes(plan.shape, *recipe, pool_.threads()) : 0;
}

uint64_t Kernels::FeatureScratchBytes(const Plan& plan, const Features& features) const {
  return std::max(ScratchBytes(plan.ForAngles()),
                  features.bond > 0 ? chain::ScratchBytes(plan) : ScratchBytes(plan));
}

Loops Kernels::CheckAngles(const Plan& plan, const Arrays& arrays) const {
  return Only(LoopOf({plan.ForAngles(), arrays.input, nullptr, &pool_, arrays.scratch},
                     std::get<Interpreted>(plan.recipe())));
}

Loops Kernels::WriteStates(const Plan& plan, const Arrays& arrays) const {
  Loops loops;
  const auto add = [&](const Plan& each) {
    const Task task = {each, arrays.input, arrays.output, &pool_, arrays.scratch};
    loops.push_back(
        std::visit([&](const auto& recipe) { return LoopOf(task, recipe); }, each.recipe()));
  };
  if (const std::optional<Plan> start = plan.Start()) add(*start);
  add(plan);
  return loops;
}

}  // namespace ketstream::kernels::cpu
