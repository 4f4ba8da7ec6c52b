#include "server/engine/rows_work.h"

#include "kernels/fault.h"

namespace ketstream::server {

RowsWork::RowsWork(const Device& device, kernels::Plan plan, Places places, uint64_t input_bytes,
                   uint64_t output_bytes)
    : Work(std::move(plan)),
      device_(device),
      first_row_(places.first_row),
      input_(input_bytes, std::move(places.input), device.info().space, layout_),
      output_(output_bytes, std::move(places.output), device.info().space, layout_) {
  AddWeights(layout_);
}

void RowsWork::Offer(uint64_t scratch_bytes) {
  Layout layout = layout_;
  scratch_offset_ = layout.Add(device_.info().space, scratch_bytes);
  mutable_need().choices.push_back(layout.size());
}

void RowsWork::Attach(Grant grant) {
  input_.Attach(grant.blocks);
  output_.Attach(grant.blocks);
  scratch_ = Within(grant.blocks[device_.info().space], scratch_offset_);
}

std::span<std::byte> RowsWork::InlineInput(uint64_t offset) {
  return std::span(input_.home().get(), input_.inline_bytes()).subspan(offset);
}

kernels::Fault RowsWork::InBatch(kernels::Fault fault) const {
  return fault + MakeFault(first_row_of_part(), 0, kernels::FaultKind{});
}

void RowsWork::PlanForFault(kernels::Fault fault, Agenda& agenda) {
  const auto [offset, bytes] = EvidenceOf(InBatch(fault), plan());
  evidence_.resize(bytes);
  agenda.CopyOut({evidence_.data(), input_.for_kernels() + offset, bytes});
}

absl::Status RowsWork::Blame(kernels::Fault fault) const {
  return FaultStatus(InBatch(fault), plan(), evidence_.data(), first_row_);
}

Output RowsWork::FinishPart() {
  if (!done()) return {};
  CountOutput(output_.bytes());
  Output output = {.bytes = output_.inline_bytes()};
  if (output.bytes > 0) output.data = output_.home();
  // The reply may wait long for a slow reader, and needs only that.
  input_.Detach();
  output_.Detach();
  scratch_.reset();
  return output;
}

}  // namespace ketstream::server
