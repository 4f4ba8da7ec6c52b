// Makes a batch's states, in one part.
#pragma once

#include "server/engine/array.h"
#include "server/engine/device.h"
#include "server/engine/work.h"

namespace ketstream::server {

class StatesWork : public Work {
 public:
  // Errors count rows from `first_row`.
  StatesWork(const Device& device, kernels::Plan plan, uint64_t first_row, Place rows,
             Place states);

  std::string Purpose() const override;
  uint64_t inline_bytes() const override { return rows_.inline_bytes(); }
  void Attach(Grant grant) override;
  std::span<std::byte> InlineInput(uint64_t offset) override;
  Output FinishPart() override;

 private:
  void PlanPart(Agenda& agenda) override;
  void PlanForFault(kernels::Fault fault, Agenda& agenda) override;
  absl::Status Blame(kernels::Fault fault) const override;

  const Device& device_;
  const uint64_t first_row_;
  Layout layout_;
  Array rows_;
  Array states_;
  uint64_t scratch_offset_;
  Memory scratch_;
  std::vector<std::byte> evidence_;
};

}  // namespace ketstream::server
