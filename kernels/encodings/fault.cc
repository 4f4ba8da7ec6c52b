#include "kernels/encodings/fault.h"

#include <cmath>
#include <format>
#include <string>

#include "common/error.h"
#include "kernels/compiler/chain.h"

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

const circuit::Compiled& CircuitOf(const Plan& plan) {
  const auto* family = std::get_if<Interpreted>(&plan.family());
  const Program& program = *plan.program;
  if (family != nullptr) return *family->compiled;
  return program.angles != nullptr ? *program.angles : *program.chain->angles();
}

// The kernel that normalises gathered amplitudes counts columns in their copy. So the whole row is
// searched for the value that isn't finite.
bool HasUnknownColumn(Fault fault, const Plan& plan) {
  return KindOf(fault) == FaultKind::kNotFinite && !plan.start_columns().is_whole_row();
}

}  // namespace

Evidence EvidenceOf(Fault fault, const Plan& plan) {
  const uint64_t row = RowOf(fault) * plan.shape.row_bytes();
  const uint64_t value = SizeOf(plan.shape.input);
  if (HasUnknownColumn(fault, plan)) return {row, plan.shape.row_bytes()};
  if (KindOf(fault) != FaultKind::kOutOfDomain) return {row + value * ColumnOf(fault), value};
  return {row, value * std::max(CircuitOf(plan).size().columns_read, 1U)};
}

absl::Status FaultStatus(Fault fault, const Plan& plan, const void* evidence, uint64_t first_row) {
  const Shape& shape = plan.shape;
  const uint64_t row = first_row + RowOf(fault);
  int64_t column = ColumnOf(fault);
  if (HasUnknownColumn(fault, plan)) {
    const RealInput values = {evidence, shape.input};
    for (column = 0; column + 1 < shape.columns && std::isfinite(values[column]);) ++column;
    evidence = static_cast<const std::byte*>(evidence) + column * SizeOf(shape.input);
  }
  const auto about_value = [&](Cause cause, std::string_view complaint) {
    const std::string text =
        VisitInput(shape.input, evidence, [](auto* each) { return Text(*each); });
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
    case FaultKind::kOutOfDomain:
      return Error({.cause = Cause::kOutOfDomain, .row = row},
                   std::format("row {}: {}", row,
                               CircuitOf(plan).Explain(column - circuit::kFirstInstructionColumn,
                                                       {evidence, shape.input},
                                                       plan.weight_values().data())));
    case FaultKind::kNotUnit:
      return Error({.cause = Cause::kOutOfDomain, .row = row},
                   std::format("row {}: its norm is not 1, and the circuit doesn't normalise; "
                               "normalise the rows, or give the embedding normalize=True",
                               row));
    case FaultKind::kZeroNorm:
      break;
  }
  return Error({.cause = Cause::kZeroNorm, .row = row},
               std::format("row {}: every value is zero, so it can't be normalised", row));
}

}  // namespace ketstream::kernels
