// Expectations or a gradient, for one batch.
#pragma once

#include <memory>

#include "kernels/kernels.h"
#include "kernels/training/observables.h"

namespace ketstream::kernels::training {

struct Task {
  enum class Result : uint8_t { kExpectations, kWeightGradient, kWholeGradient };

  // Checks that the plan can give that result. A gradient with no observables is the states'.
  static absl::StatusOr<Task> From(Plan plan, std::span<const Observable> observables,
                                   Result result);

  // The input is the rows and, for a gradient, then the cotangents. The output is the expectations,
  // or the weights' gradient in float64 and then any of the rows. Each array starts at a multiple
  // of 16 bytes.
  uint64_t input_bytes() const;
  uint64_t output_bytes() const;
  uint64_t cotangents_offset() const;
  uint64_t row_gradient_offset() const;
  // One row's expectations or state, and so its cotangents too.
  uint64_t value_bytes() const;

  Plan plan;
  std::shared_ptr<const Observables> observables;
  Result result;
};

// A way to do a task within some scratch. It takes the rows in groups, one after another.
class Procedure {
 public:
  // A group gets about `group_bytes` of scratch, and at least one row.
  static std::unique_ptr<Procedure> For(const Backend& backend, const Task& task,
                                        uint64_t group_bytes);
  virtual ~Procedure() = default;

  virtual uint64_t scratch_bytes() const = 0;
  virtual int64_t group_rows() const = 0;
  // `arrays` are the whole task's. Faults count their rows from `first_row`. A task with no rows
  // has one group.
  virtual Loops GroupAt(int64_t first_row, const Arrays& arrays) const = 0;
};

}  // namespace ketstream::kernels::training
