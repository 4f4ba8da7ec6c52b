#include "kernels/cpu/backend.h"

#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {

uint64_t Backend::ScratchBytes(const Plan& plan) const {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  return family != nullptr && !IsSmall(plan)
             ? CircuitScratchBytes(plan.shape, *family, pool_.threads())
             : 0;
}

uint64_t Backend::FeatureScratchBytes(const Plan& plan, const Features& features) const {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  if (family == nullptr) return 0;
  return std::max(CircuitScratchBytes(plan.ForAngles().shape, *family, pool_.threads()),
                  features.bond > 0 ? 0 : ScratchBytes(plan));
}

Loops Backend::CheckAngles(const Plan& plan, const Arrays& arrays) const {
  return Only(LoopOf({plan.ForAngles(), arrays.input, nullptr, &pool_, arrays.scratch},
                     std::get<Interpreted>(plan.family())));
}

Loops Backend::WriteStates(const Plan& plan, const Arrays& arrays) const {
  Loops loops;
  const auto add = [&](const Plan& each) {
    const Launch launch = {each, arrays.input, arrays.output, &pool_, arrays.scratch};
    loops.push_back(
        std::visit([&](const auto& family) { return LoopOf(launch, family); }, each.family()));
  };
  if (const std::optional<Plan> start = plan.Start()) add(*start);
  if (std::holds_alternative<Interpreted>(plan.family()) && IsSmall(plan)) {
    loops.push_back(SmallForward(plan, arrays));
  } else {
    add(plan);
  }
  return loops;
}

}  // namespace ketstream::kernels::cpu
