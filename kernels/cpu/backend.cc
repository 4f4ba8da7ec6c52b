#include "kernels/cpu/backend.h"

#include "kernels/cpu/executor_costs.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {

bool Backend::IsSmall(const Plan& plan, SmallRun::Result result) const {
  if (plan.program->small == nullptr) return false;
  // A typical model measures one term for each qubit.
  const size_t terms = result == SmallRun::Result::kStates ? 0 : plan.shape.qubits;
  return PrefersSmall(choice_, SmallNanoseconds(plan, result, terms),
                      TileNanoseconds(plan, result, terms));
}

uint64_t Backend::ScratchBytes(const Plan& plan) const {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  return family != nullptr && !WritesSmallStates(plan)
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
  const auto add = [&](const Plan& each, const Arrays& own) {
    const Launch launch = {each, own.input, own.output, &pool_, own.scratch};
    loops.push_back(
        std::visit([&](const auto& family) { return LoopOf(launch, family); }, each.family()));
  };
  if (const std::optional<Plan> start = plan.Start()) add(*start, arrays.ForStart());
  if (WritesSmallStates(plan)) {
    loops.push_back(std::move(RunSmall(plan, {.arrays = {arrays.input, arrays.output}}).front()));
  } else {
    add(plan, arrays);
  }
  return loops;
}

}  // namespace ketstream::kernels::cpu
