// Makes a batch's expectations or a gradient, with a part for each group of rows.
#pragma once

#include "kernels/training/task.h"
#include "server/engine/rows_work.h"

namespace ketstream::server {

class TrainingWork : public RowsWork {
 public:
  TrainingWork(const Device& device, const kernels::training::Task& task, Places places);

  std::string Purpose() const override;
  void Attach(Grant grant) override;
  bool done() const override { return next_row_ > 0 && next_row_ >= plan().shape.rows; }

 private:
  void PlanPart(Agenda& agenda) override;
  int64_t first_row_of_part() const override { return next_row_ - chosen_->group_rows(); }

  // One for each choice of memory.
  std::vector<std::unique_ptr<kernels::training::Procedure>> procedures_;
  std::unique_ptr<kernels::training::Procedure> chosen_;
  int64_t next_row_ = 0;
};

}  // namespace ketstream::server
