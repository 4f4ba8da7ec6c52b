#include "kernels/work/work.h"

#include <algorithm>

#include "common/error.h"
#include "kernels/encodings/fault.h"

namespace ketstream::kernels {

void Work::AddHeld(uint64_t bytes, Layout& layout) {
  // Fewer take no more than the work itself does.
  constexpr uint64_t kUncountedBytes = 4096;
  if (bytes > kUncountedBytes) layout.Add(Space::kHost, bytes);
}

std::byte* Work::Nowhere() {
  alignas(256) static std::byte nowhere;
  return &nowhere;
}

int64_t Work::StartPart() {
  agenda_.Clear();
  const absl::Status planned = CatchingFailures([&] {
    PlanPart(agenda_);
    return absl::OkStatus();
  });
  if (!planned.ok()) Fail(planned);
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
  if (step_.fault != kNoFault) PlanForFault(step_.fault);
  if (fault_ != kNoFault && agenda_.empty()) Fail(Blame(fault_, evidence_.data()));
}

void Work::PlanForFault(Fault fault) {
  const std::optional<RowsInUse> rows = rows_in_use();
  if (!rows)
    return Fail(Error(Cause::kNotFinite,
                      "a row has changed since it was checked, or makes an angle infinite"));
  fault_ = fault + MakeFault(rows->first, 0, FaultKind{});
  const auto [offset, bytes] = EvidenceOf(fault_, plan_);
  evidence_.resize(bytes);
  agenda_.Clear();
  if (rows->space == Space::kDevice)
    return agenda_.CopyOut({evidence_.data(), rows->all + offset, bytes});
  std::copy_n(rows->all + offset, bytes, evidence_.data());
}

absl::Status Work::Blame(Fault fault, const std::byte* evidence) const {
  return FaultStatus(fault, plan_, evidence, first_row_);
}

void Work::Fail(absl::Status status) {
  status_ = std::move(status);
  agenda_.Clear();
}

}  // namespace ketstream::kernels
