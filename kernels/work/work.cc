#include "kernels/work/work.h"

#include <algorithm>

namespace ketstream::kernels {

void Work::AddHeld(uint64_t bytes, Layout& layout) {
  // Fewer take no more than the work itself does.
  constexpr uint64_t kUncountedBytes = 4096;
  if (bytes > kUncountedBytes) layout.Add(Space::kHost, bytes);
}

int64_t Work::StartPart() {
  agenda_.Clear();
  PlanPart(agenda_);
  return parts_++;
}

Step& Work::NextStep(double seconds) { return step_ = agenda_.Take(seconds / slowness_); }

void Work::FinishStep(double group_seconds, absl::Duration queue_time) {
  tally_.queue_time += queue_time;
  tally_.copy_time += step_.copy_time;
  tally_.kernel_time += step_.kernel_time;
  // A slow machine, a busy one or untouched pages make the steps shorter. A step's fixed costs say
  // nothing about that, so the last millisecond doesn't count.
  const double taken = absl::ToDoubleSeconds(step_.copy_time + step_.kernel_time) - 1e-3;
  slowness_ = std::clamp(std::max(taken / std::max(group_seconds, 1e-6), slowness_ / 2), 1.0, 32.0);

  if (!step_.status.ok()) return Fail(step_.status);
  if (step_.fault != kNoFault) {
    fault_ = step_.fault;
    agenda_.Clear();
    PlanForFault(fault_, agenda_);
  }
  if (fault_ != kNoFault && agenda_.empty()) Fail(Blame(fault_));
}

void Work::Fail(absl::Status status) {
  status_ = std::move(status);
  agenda_.Clear();
}

}  // namespace ketstream::kernels
