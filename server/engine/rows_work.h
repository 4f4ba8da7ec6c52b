// Work that has one input, which starts with its rows, and one output.
#pragma once

#include "server/engine/array.h"
#include "server/engine/device.h"
#include "server/engine/work.h"

namespace ketstream::server {

class RowsWork : public Work {
 public:
  uint64_t inline_bytes() const override { return input_.inline_bytes(); }
  void Attach(Grant grant) override;
  std::span<std::byte> InlineInput(uint64_t offset) override;
  Output FinishPart() override;

 protected:
  RowsWork(const Device& device, kernels::Plan plan, Places places, uint64_t input_bytes,
           uint64_t output_bytes);

  // Only before any Offer.
  void Hold(uint64_t heap_bytes) { AddHeld(heap_bytes, layout_); }
  // Adds a choice of memory. Each must be smaller than the one before.
  void Offer(uint64_t scratch_bytes);

  const Device& device() const { return device_; }
  const Array& input() const { return input_; }
  const Array& output() const { return output_; }
  kernels::Arrays arrays() const {
    return {input_.for_kernels(), output_.for_kernels(), scratch_.get()};
  }

 private:
  void PlanForFault(kernels::Fault fault, Agenda& agenda) override;
  absl::Status Blame(kernels::Fault fault) const override;
  // The current part's kernels count rows from this one.
  virtual int64_t first_row_of_part() const { return 0; }
  kernels::Fault InBatch(kernels::Fault fault) const;

  const Device& device_;
  const uint64_t first_row_;
  // Of all but the scratch, which comes last.
  Layout layout_;
  Array input_;
  Array output_;
  uint64_t scratch_offset_ = 0;
  Memory scratch_;
  std::vector<std::byte> evidence_;
};

}  // namespace ketstream::server
