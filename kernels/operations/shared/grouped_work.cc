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
      input_runs_(RunsOf(inputs_, std::move(places.input), places.further_inputs)),
      output_runs_(RunsOf(outputs_, std::move(places.output), places.further_outputs)),
      next_{.rows_before = places.first_row} {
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

GroupedWork::Runs GroupedWork::RunsOf(const PackedArrays& arrays, Place first,
                                      std::span<const Buffer> further) {
  Runs runs;
  runs.emplace_back(further.empty() ? arrays.bytes() : arrays.arrays.front().bytes(),
                    std::move(first), space_, layout_);
  for (const Buffer& each : further)
    runs.emplace_back(arrays.arrays[runs.size()].bytes(), each, space_, layout_);
  return runs;
}

double GroupedWork::EstimateSeconds() const {
  const Procedure& procedure = *procedures_.front();
  Agenda group;
  group.Run(procedure.GroupAt({}, {Nowhere(), Nowhere(), Nowhere()}));
  return group.seconds() * static_cast<double>(CeilDiv(plan().shape.rows, procedure.group_rows()) *
                                               procedure.parts_in_group());
}

std::string GroupedWork::Purpose() const {
  const auto names = [](const PackedArrays& packed) {
    return absl::StrJoin(packed.arrays, " and ",
                         [](std::string* out, const NamedArray& each) { out->append(each.name); });
  };
  return std::format("{} bytes of {} and {} of {}, and their scratch", inputs_.bytes(),
                     names(inputs_), outputs_.bytes(), names(outputs_));
}

void GroupedWork::Attach(Grant grant) {
  std::swap(procedures_.front(), procedures_[grant.choice]);
  procedures_.resize(1);
  for (Array& each : input_runs_) each.Attach(grant.blocks);
  for (Array& each : output_runs_) each.Attach(grant.blocks);
  scratch_ = Within(grant.blocks[space_], scratch_offset_);
}

std::span<std::byte> GroupedWork::InlineInput(uint64_t offset) {
  return std::span(rows().home().get(), rows().inline_bytes()).subspan(offset);
}

void GroupedWork::PlanPart(Agenda& agenda) {
  const Procedure& procedure = *procedures_.front();
  FurtherArrays further;
  for (const Array& each : input_runs_) {
    if (next_.first_row == 0 && next_.part == 0) each.CopyIn(agenda);
    if (&each != &rows()) further.inputs.push_back(each.for_kernels());
  }
  for (size_t i = 1; i < output_runs_.size(); ++i)
    further.outputs.push_back(output_runs_[i].for_kernels());
  agenda.Run(procedure.GroupAt(
      next_, {rows().for_kernels(), output_runs_.front().for_kernels(), scratch_.get()}, further));
  running_row_ = next_.first_row;
  next_ = procedure.After(next_);
  if (!done()) return;
  for (const Array& each : output_runs_) each.CopyOut(agenda);
}

Output GroupedWork::FinishPart() {
  if (!done()) return {};
  CountOutput(outputs_.bytes());
  Output output = {.bytes = output_runs_.front().inline_bytes()};
  if (output.bytes > 0) output.data = output_runs_.front().home();
  // The reply may wait long for a slow reader, and needs no other memory.
  for (Array& each : input_runs_) each.Detach();
  for (Array& each : output_runs_) each.Detach();
  scratch_.reset();
  return output;
}

}  // namespace ketstream::kernels
