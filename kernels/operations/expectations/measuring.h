// What the procedures for expectations have in common. Each serves variances too: it then measures
// the observables' moments into the scratch, and one more job takes the variances from those.
#pragma once

#include "kernels/operations/expectations/observables.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {

class Measuring : public Procedure {
 protected:
  using Procedure::Procedure;

  const std::shared_ptr<const Observables>& observables() const { return observables_; }

 private:
  // Writes each row's expectation of each of `observables()`.
  virtual void AddMeasurements(Group& group, AnyArray out) const = 0;

  void AddLoops(Group& group) const final {
    const Shape& shape = group.plan.shape;
    const AnyArray output = {group.Output(0), EntryType(shape)};
    if (!gives_variances_) return AddMeasurements(group, output);
    AddMeasurements(group, {group[moments_], output.type});
    const int64_t count = observables_->count / 2;
    group.Add(SubtractSquares{{group[moments_], output.type}, count, output}, shape.rows * count,
              {24, 30});
  }

  const std::shared_ptr<const Observables> observables_ = ObservablesOf(task());
  const bool gives_variances_ = task().outputs.arrays.front().columns < observables_->count;
  const Room<double> moments_ = ForEachRow<double>(gives_variances_ ? observables_->count : 0);
};

}  // namespace ketstream::kernels
