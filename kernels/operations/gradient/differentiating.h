// What the procedures for gradients and Jacobians have in common: they turn each row's gradients of
// the weights into the task's first output.
#pragma once

#include <bit>

#include "kernels/operations/gradient/adjoint_method.h"

namespace ketstream::kernels {

// For a task from GradientTask or JacobianTask.
class Differentiating : public Procedure {
 public:
  int64_t parts_in_group() const final { return std::max<int64_t>(pullback_.jacobian_outputs, 1); }

 protected:
  using Procedure::Procedure;

  const Pullback& pullback() const { return pullback_; }
  bool is_jacobian() const { return pullback_.jacobian_outputs > 0; }
  bool has_row_gradient() const { return task().outputs.arrays.size() > 1; }
  int64_t weights() const { return weights_; }

  void AddWeightOutput(Group& group, const GradientGroup& rows) const {
    is_jacobian() ? AddWeightJacobian(group, rows) : AddWeightSums(group, rows);
  }

 private:
  // The weights' partial sums are at most about this many in all.
  static constexpr int64_t kWeightSums = 1 << 18;

  void AddWeightJacobian(Group& group, const GradientGroup& rows) const {
    const int64_t count = rows.shape.rows;
    const int64_t in_row = parts_in_group() * weights_;
    auto* out = reinterpret_cast<double*>(group.Output(0));
    group.Add(WriteWeightGradient{rows.gradients + rows.adjoint.gradients.weights * count, count,
                                  weights_, rows.scales, out + group.part * weights_, in_row},
              count * weights_, {16, 20});
    // The padding would otherwise hold whatever the memory had before.
    if (group.first_row + count == whole().rows && group.part == 0 && has_row_gradient() &&
        group.further.outputs.empty() && whole().rows * in_row % 2 != 0)
      group.Add(Fill{{out + count * in_row, ScalarType::kFloat64}, 0}, 1, {8, 5});
  }

  void AddWeightSums(Group& group, const GradientGroup& rows) const {
    const Shape& shape = rows.shape;
    const bool is_last = group.first_row + shape.rows >= whole().rows;
    // The padding would otherwise hold whatever the memory had before.
    const bool pads =
        is_last && has_row_gradient() && group.further.outputs.empty() && weights_ % 2 != 0;
    const auto each = static_cast<double>(shape.rows + weight_sums_);
    group.Add(SumWeights{rows.gradients + rows.adjoint.gradients.weights * shape.rows,
                         weights_,
                         group.first_row,
                         shape.rows,
                         rows.scales,
                         {group[weight_partial_sums_], weight_sums_, weights_},
                         is_last ? reinterpret_cast<double*>(group.arrays.output) : nullptr},
              weights_ + (pads ? 1 : 0), {8 * each, 2 * each});
  }

  const Pullback& pullback_ = std::any_cast<const Pullback&>(task().checked);
  const int64_t weights_ = std::ssize(task().plan.weight_values());
  const int64_t weight_sums_ = std::bit_floor<uint32_t>(std::max<int64_t>(
      std::min({whole().rows, backend().traits().weight_sums, kWeightSums / (weights_ + 1)}), 1));
  const Room<double> weight_partial_sums_ =
      ForTask<double>(is_jacobian() ? 0 : weight_sums_ * weights_);
};

}  // namespace ketstream::kernels
