#include "kernels/row_check.h"

#include <algorithm>

#include "kernels/math/gram.h"
#include "kernels/math/phase.h"

namespace ketstream::kernels {

Fault RowCheck::UpTo(const Plan& plan, const void* input, uint64_t bytes) {
  const Shape& shape = plan.shape;
  const auto end = static_cast<int64_t>(bytes / SizeOf(shape.input));
  if (const auto* recipe = std::get_if<Normalise>(&plan.recipe())) {
    return CheckValues(shape, *recipe, input, end);
  }
  if (const std::optional<Plan> start = plan.Start()) {
    return CheckValues(shape, std::get<Normalise>(start->recipe()), input, end);
  }
  if (std::holds_alternative<Interpreted>(plan.recipe())) {
    // Its angles take too long to work out here, so the engine checks those.
    for (const RealInput values = {input, shape.input}; values_ < end; ++values_) {
      if (IsFinite(values[values_])) continue;
      return MakeFault(values_ / shape.columns, values_ % shape.columns, FaultKind::kNotFinite);
    }
    return kNoFault;
  }
  // The other families' rows are short, and are checked whole.
  Fault first = kNoFault;
  const auto report = [&](Fault fault) { first = std::min(first, fault); };
  const RealInput rows = {input, shape.input};
  for (; values_ + shape.columns <= end && first == kNoFault; values_ += shape.columns) {
    const int64_t row = values_ / shape.columns;
    if (const auto* recipe = std::get_if<Layered>(&plan.recipe())) {
      for (int a = 0; a < shape.qubits; ++a) {
        for (int b = 0; b <= a; ++b) {
          TermOf<double>(shape.qubits, shape.columns, *recipe, rows, row, a, b, report);
        }
      }
      continue;
    }
    VisitFactors(plan.recipe(), [&]<typename Factors>(Factors recipe) {
      // More repetitions find no more faults.
      if constexpr (std::is_same_v<Factors, Product>) recipe.reps = 1;
      for (int column = 0; column < shape.columns; ++column) {
        BlochVector(shape, recipe, rows, row, column, report);
      }
    });
  }
  return first;
}

Fault RowCheck::CheckValues(const Shape& shape, const Normalise& recipe, const void* input,
                            int64_t end) {
  const bool padded = PadSquares(shape, recipe, Prescale(0)) != 0;
  return VisitInput(shape.input, input, [&](const auto* values) {
    while (values_ < end) {
      const int64_t row = values_ / shape.columns;
      const int64_t start = row * shape.columns;
      const int64_t stop = std::min(end, start + shape.columns);
      bool has_norm = has_norm_ || padded;
      for (int64_t i = values_; i < stop; ++i) {
        const auto value = Widen(values[i]);
        if (!IsFinite(value)) return MakeFault(row, i - start, FaultKind::kNotFinite);
        has_norm = has_norm || Square(value * Prescale(0)) != 0;
      }
      const bool whole = stop == start + shape.columns;
      if (whole && !has_norm) return MakeFault(row, 0, FaultKind::kZeroNorm);
      values_ = stop;
      has_norm_ = has_norm && !whole;
    }
    return kNoFault;
  });
}

}  // namespace ketstream::kernels
