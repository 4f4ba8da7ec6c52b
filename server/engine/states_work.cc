#include "server/engine/states_work.h"

#include <format>

#include "kernels/fault.h"

namespace ketstream::server {

StatesWork::StatesWork(const Device& device, kernels::Plan plan, uint64_t first_row, Place rows,
                       Place states)
    : Work(std::move(plan)),
      device_(device),
      first_row_(first_row),
      rows_(this->plan().shape.input_bytes(), std::move(rows), device.info().space, layout_),
      states_(this->plan().shape.output_bytes(), std::move(states), device.info().space, layout_),
      scratch_offset_(
          layout_.Add(device.info().space, device.kernels().ScratchBytes(this->plan()))) {
  AddWeights(layout_);
  mutable_need().choices = {layout_.size()};
}

std::string StatesWork::Purpose() const {
  return std::format("{} bytes of rows and {} of states", plan().shape.input_bytes(),
                     plan().shape.output_bytes());
}

void StatesWork::Attach(Grant grant) {
  rows_.Attach(grant.blocks);
  states_.Attach(grant.blocks);
  scratch_ = Within(grant.blocks[device_.info().space], scratch_offset_);
}

std::span<std::byte> StatesWork::InlineInput(uint64_t offset) {
  return std::span(rows_.home().get(), rows_.inline_bytes()).subspan(offset);
}

void StatesWork::PlanPart(Agenda& agenda) {
  rows_.CopyIn(agenda);
  agenda.Run(device_.kernels().WriteStates(
      plan(), {rows_.for_kernels(), states_.for_kernels(), scratch_.get()}));
  states_.CopyOut(agenda);
}

void StatesWork::PlanForFault(kernels::Fault fault, Agenda& agenda) {
  const auto [offset, bytes] = EvidenceOf(fault, plan());
  evidence_.resize(bytes);
  agenda.CopyOut({evidence_.data(), rows_.for_kernels() + offset, bytes});
}

absl::Status StatesWork::Blame(kernels::Fault fault) const {
  return FaultStatus(fault, plan(), evidence_.data(), first_row_);
}

Output StatesWork::FinishPart() {
  CountOutput(plan().shape.output_bytes());
  Output output = {.bytes = states_.inline_bytes()};
  if (output.bytes > 0) output.data = states_.home();
  // The reply may wait long for a slow reader, and needs only that.
  rows_.Detach();
  states_.Detach();
  scratch_.reset();
  return output;
}

}  // namespace ketstream::server
