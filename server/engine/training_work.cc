#include "server/engine/training_work.h"

#include <format>

#include "kernels/executor.h"

namespace ketstream::server {

using kernels::training::Procedure;

TrainingWork::TrainingWork(const Device& device, const kernels::training::Task& task, Places places)
    : RowsWork(device, task.plan, std::move(places), task.input_bytes(), task.output_bytes()) {
  if (task.observables != nullptr) Hold(task.observables->bytes());
  // Groups that take less than this are slow, and save too little.
  constexpr uint64_t kSmallBytes = uint64_t{256} << 10U;
  for (uint64_t bytes = device.backend().jobs().group_bytes();; bytes /= 4) {
    std::unique_ptr<Procedure> procedure = Procedure::For(device.backend(), task, bytes);
    const uint64_t scratch = procedure->scratch_bytes();
    const bool is_least = procedure->group_rows() == 1 || std::min(scratch, bytes) <= kSmallBytes;
    if (procedures_.empty() || scratch < procedures_.back()->scratch_bytes()) {
      Offer(scratch);
      procedures_.push_back(std::move(procedure));
    }
    if (is_least) break;
  }
}

std::string TrainingWork::Purpose() const {
  return std::format("{} bytes of input, {} of output and the states that are worked on",
                     input().bytes(), output().bytes());
}

void TrainingWork::Attach(Grant grant) {
  chosen_ = std::move(procedures_[grant.choice]);
  procedures_.clear();
  RowsWork::Attach(std::move(grant));
}

void TrainingWork::PlanPart(Agenda& agenda) {
  if (next_row_ == 0) input().CopyIn(agenda);
  agenda.Run(chosen_->GroupAt(next_row_, arrays()));
  next_row_ += chosen_->group_rows();
  if (done()) output().CopyOut(agenda);
}

}  // namespace ketstream::server
