#include "kernels/cpu/encode.h"

#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {

Fault Encode(const Plan& plan, const void* input, void* output, ThreadPool& pool) {
  std::atomic<Fault> first = kNoFault;
  const Task task = {plan.shape, input, output, &pool, {&first}};
  std::visit([&](const auto& recipe) { Run(task, recipe); }, plan.recipe());
  return first;
}

}  // namespace ketstream::kernels::cpu
