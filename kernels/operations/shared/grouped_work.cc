#include "kernels/operations/shared/grouped_work.h"

#include <format>

#include "absl/strings/str_join.h"

namespace ketstream::kernels {

GroupedWork::GroupedWork(const Backend& backend, const Task& task, Places places,
                         Operation::PlanGroups plan)
    : Work(task.plan, places.first_row),
      space_(backend.traits().space),
      inputs_(task.inputs),
      outputs_(task.outputs),
      input_(inputs_.bytes(), std::move(places.input), space_, layout_),
      output_(outputs_.bytes(), std::move(places.output), space_, layout_) {
  AddWeights(layout_);
  AddHeld(task.checked_bytes, layout_);
  // Groups that take less than this are slow, and save too little.
  constexpr uint64_t kSmallBytes = uint64_t{256} << 10U;
  for (uint64_t bytes = backend.traits().group_bytes;; bytes /= 4) {
    std::unique_ptr<Procedure> procedure = plan(backend, task, bytes);
    const uint64_t scratch = procedure->scratch_bytes();
    const bool is_least = !procedure->can_shrink() || std::min(scratch, bytes) <= kSmallBytes;
    if (procedures_.empty() || scratch < procedures_.back()->scratch_bytes()) {
      Layout layout = layout_;
      scratch_offset_ = layout.Add(space_, scratch);
      mutable_need().choices.push_back(layout.size());
      procedures_.push_back(std::move(procedure));
    }
    if (is_least) break;
  }
}

std::string GroupedWork::Purpose() const {
  const auto names = [](const PackedArrays& packed) {
    return absl::StrJoin(packed.arrays, " and ",
                         [](std::string* out, const NamedArray& each) { out->append(each.name); });
  };
  return std::format("{} bytes of {} and {} of {}, and their scratch", input_.bytes(),
                     names(inputs_), output_.bytes(), names(outputs_));
}

void GroupedWork::Attach(Grant grant) {
  std::swap(procedures_.front(), procedures_[grant.choice]);
  procedures_.resize(1);
  input_.Attach(grant.blocks);
  output_.Attach(grant.blocks);
  scratch_ = Within(grant.blocks[space_], scratch_offset_);
}

std::span<std::byte> GroupedWork::InlineInput(uint64_t offset) {
  return std::span(input_.home().get(), input_.inline_bytes()).subspan(offset);
}

void GroupedWork::PlanPart(Agenda& agenda) {
  const Procedure& procedure = *procedures_.front();
  if (next_row_ == 0) input_.CopyIn(agenda);
  agenda.Run(
      procedure.GroupAt(next_row_, {input_.for_kernels(), output_.for_kernels(), scratch_.get()}));
  next_row_ += procedure.group_rows();
  if (done()) output_.CopyOut(agenda);
}

Output GroupedWork::FinishPart() {
  if (!done()) return {};
  CountOutput(output_.bytes());
  Output output = {.bytes = output_.inline_bytes()};
  if (output.bytes > 0) output.data = output_.home();
  // The reply may wait long for a slow reader, and needs no other memory.
  input_.Detach();
  output_.Detach();
  scratch_.reset();
  return output;
}

}  // namespace ketstream::kernels
