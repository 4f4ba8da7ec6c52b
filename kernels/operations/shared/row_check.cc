#include "kernels/operations/shared/row_check.h"

#include <algorithm>
#include <utility>

#include "kernels/backend/sequence.h"
#include "kernels/operations/shared/row_check_jobs.h"

namespace ketstream::kernels {
namespace {

template <typename Visit>
void VisitCheck(const Plan& plan, const void* input, Visit visit) {
  std::visit(
      [&]<typename FamilyType>(const FamilyType& family) {
        if constexpr (!std::is_same_v<FamilyType, Normalise> &&
                      !std::is_same_v<FamilyType, Interpreted>)
          visit(CheckFactors<FamilyType>{plan.shape, family, {input, plan.shape.input}});
      },
      plan.family());
}

}  // namespace

Loops CheckValues(const Backend& backend, const Plan& plan, const Arrays& arrays) {
  const Shape& shape = plan.shape;
  Sequence sequence(backend);
  VisitCheck(plan, arrays.input, [&](const auto& check) {
    sequence.Add(check, shape.rows * check.in_row(), {8, 500});
  });
  const Plan start = plan.Start().value_or(plan);
  if (const auto* family = std::get_if<Normalise>(&start.family())) {
    using Stage = CheckAmplitudes::Stage;
    for (const Stage stage : {Stage::kClear, Stage::kScan, Stage::kJudge}) {
      const CheckAmplitudes check = {shape,
                                     *family,
                                     {const_cast<std::byte*>(arrays.input), shape.input},
                                     reinterpret_cast<uint8_t*>(arrays.scratch),
                                     stage};
      const int64_t in_row = stage == Stage::kScan ? check.pieces() : 1;
      const bool reads_row = stage == Stage::kScan || (stage == Stage::kJudge && family->unit_rows);
      const double values = reads_row ? static_cast<double>(CeilDiv(shape.columns, in_row)) : 1;
      sequence.Add(check, shape.rows * in_row, {16 * values, 50 + 10 * values});
    }
  }
  return std::move(sequence).Finish();
}

Fault RowCheck::UpTo(const Plan& plan, const void* input, uint64_t bytes) {
  const Shape& shape = plan.shape;
  const auto end = static_cast<int64_t>(bytes / SizeOf(shape.input));
  if (const auto* family = std::get_if<Normalise>(&plan.family())) {
    return ScanValues(shape, *family, input, end);
  }
  if (const std::optional<Plan> start = plan.Start()) {
    return ScanValues(shape, std::get<Normalise>(start->family()), input, end);
  }
  if (std::holds_alternative<Interpreted>(plan.family())) {
    // A circuit's angles take too long to evaluate here, so the engine checks those.
    for (const RealInput values = {input, shape.input}; values_ < end; ++values_) {
      if (IsFinite(values[values_])) continue;
      return MakeFault(values_ / shape.columns, values_ % shape.columns, FaultKind::kNotFinite);
    }
    return kNoFault;
  }
  // The other families' rows are short, and are checked whole.
  Fault first = kNoFault;
  const auto report = [&](Fault fault) { first = std::min(first, fault); };
  VisitCheck(plan, input, [&](const auto& check) {
    for (; values_ + shape.columns <= end && first == kNoFault; values_ += shape.columns) {
      for (int64_t i = 0; i < check.in_row(); ++i)
        check(values_ / shape.columns * check.in_row() + i, report);
    }
  });
  return first;
}

Fault RowCheck::ScanValues(const Shape& shape, const Normalise& family, const void* input,
                           int64_t end) {
  const bool padded = PadSquares(shape, family, Prescale(0)) != 0;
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
        if (family.unit_rows) squares_ += Square(value);
      }
      const bool whole = stop == start + shape.columns;
      if (whole && !has_norm) return MakeFault(row, 0, FaultKind::kZeroNorm);
      if (whole && family.unit_rows &&
          !IsUnit(std::exchange(squares_, 0) + PadSquares(shape, family, 1)))
        return MakeFault(row, 0, FaultKind::kNotUnit);
      values_ = stop;
      has_norm_ = has_norm && !whole;
    }
    return kNoFault;
  });
}

}  // namespace ketstream::kernels
