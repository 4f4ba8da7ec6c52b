// Makes a batch's states, in one part.
#pragma once

#include <format>

#include "server/engine/rows_work.h"

namespace ketstream::server {

class StatesWork : public RowsWork {
 public:
  StatesWork(const Device& device, const kernels::Plan& plan, Places places)
      : RowsWork(device, plan, std::move(places), plan.shape.input_bytes(),
                 plan.shape.output_bytes()) {
    Offer(device.backend().ScratchBytes(plan));
  }

  std::string Purpose() const override {
    return std::format("{} bytes of rows and {} of states", input().bytes(), output().bytes());
  }

 private:
  void PlanPart(Agenda& agenda) override {
    input().CopyIn(agenda);
    agenda.Run(device().backend().WriteStates(plan(), arrays()));
    output().CopyOut(agenda);
  }
};

}  // namespace ketstream::server
