#include "kernels/fault.h"

#include <format>
#include <string>

#include "kernels/error.h"

namespace ketstream::kernels {
namespace {

template <typename Real>
std::string Text(Complex<Real> value) {
  return std::format("({}{:+}j)", value.re, value.im);
}

template <typename Number>
std::string Text(Number value) {
  return std::format("{}", value);
}

}  // namespace

absl::Status FaultStatus(Fault fault, const Shape& shape, const void* value, uint64_t first_row) {
  const uint64_t row = first_row + RowOf(fault);
  const int64_t column = ColumnOf(fault);
  const auto about_value = [&](Cause cause, std::string_view complaint) {
    const std::string text = VisitInput(shape.input, value, [](auto* each) { return Text(*each); });
    return Error({.cause = cause, .row = row, .column = column},
                 std::format("row {}, column {}: {} {}", row, column, text, complaint));
  };
  switch (KindOf(fault)) {
    case FaultKind::kNotFinite:
      return about_value(Cause::kNotFinite, "is not a finite number");
    case FaultKind::kBadIndex:
      return about_value(Cause::kBadBasisValue,
                         std::format("is not a basis index, an integer from 0 to {}",
                                     (uint64_t{1} << shape.index_bits()) - 1));
    case FaultKind::kBadBit:
      return about_value(Cause::kBadBasisValue, "is not a bit, 0 or 1");
    case FaultKind::kPhaseOverflow:
      return about_value(Cause::kPhaseOverflow, "makes a phase overflow");
    case FaultKind::kZeroNorm:
      break;
  }
  return Error({.cause = Cause::kZeroNorm, .row = row},
               std::format("row {}: every value is zero, so it can't be normalised", row));
}

}  // namespace ketstream::kernels
