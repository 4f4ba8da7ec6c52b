// Chooses between a GPU's two executors, and cuts a small circuit's rows into launches.
#include <algorithm>

#include "kernels/compiler/small.h"
#include "kernels/cuda/backend.h"
#include "kernels/cuda/executor_costs.h"
#include "kernels/cuda/small_launch.h"

namespace ketstream::kernels::cuda {

bool Backend::IsSmall(const Plan& plan, SmallRun::Result result) const {
  if (plan.program->small == nullptr ||
      std::cmp_greater(SmallLayout::For(plan, result).bytes, limits_.shared_memory_bytes))
    return false;
  // A typical model measures one term for each qubit.
  const size_t terms = result == SmallRun::Result::kStates ? 0 : plan.shape.qubits;
  const int64_t rows = TypicalRows(plan.shape.qubits, result);
  return PrefersSmall(choice_, SmallTime(plan, result, terms, speeds_).For(rows),
                      TileTime(plan, result, terms, speeds_).For(rows));
}

// The scratch has room for the tables, and then for a parcel that is too large for the launch.
uint64_t Backend::SmallScratchBytes(const Plan& plan, size_t terms) const {
  return plan.program->small->tables().size() + SmallLaunch::ParcelBytes(plan, terms);
}

Loops Backend::RunSmall(const Plan& plan, const SmallRun& run) const {
  const std::span<const std::byte> tables = plan.program->small->tables();
  Loops loops;
  std::vector<std::byte> overflow;
  const auto launch = std::make_shared<SmallLaunch>(
      SmallLaunch::Of(plan, run, Prepare(plan.program, tables, run.scratch, loops), overflow));
  if (!overflow.empty()) {
    const auto parcel = std::make_shared<const std::vector<std::byte>>(std::move(overflow));
    launch->uploaded = run.scratch + tables.size();
    loops.push_back(Upload(parcel, *parcel, run.scratch + tables.size()));
  }
  const Time time = SmallTime(plan, run.result, run.terms.size(), speeds_);
  const int64_t rows = plan.shape.rows;
  const auto in_launch = static_cast<int64_t>(launch_seconds_ / time.row_seconds) + 1;
  loops.push_back(
      {CeilDiv(rows, in_launch), time.For(std::min(rows, in_launch)),
       [=, owner = plan.program](kernels::Context& context, int64_t begin, int64_t end) {
         SmallLaunch own = *launch;
         own.begin = begin * in_launch;
         own.end = std::min(end * in_launch, rows);
         if (own.begin < own.end) LaunchSmall(own, Own(context).faults, Own(context).stream);
         return Launched(cudaGetLastError());
       }});
  return loops;
}

}  // namespace ketstream::kernels::cuda
