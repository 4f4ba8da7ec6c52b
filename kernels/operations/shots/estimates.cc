// The operation that estimates expectations from shots. A group takes a part for each setting of
// settings.h, which rotates the states to that setting's basis, draws its shots, and adds up its
// terms' values.
#include "absl/status/status_macros.h"
#include "kernels/operations/expectations/applied.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shots/drawing.h"
#include "kernels/operations/shots/settings.h"

namespace ketstream::kernels {
namespace {

struct Checked {
  std::shared_ptr<const Settings> settings;
  int64_t shots;
};

class Estimates : public Drawing {
 public:
  Estimates(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Drawing(backend, task) {
    LayOut(RowsWithin(group_bytes, whole().qubits));
  }

  int64_t parts_in_group() const override { return std::ssize(settings_->each); }

 private:
  // So many terms are summed at a time, which bounds the partial sums.
  static constexpr uint32_t kTermsAtOnce = 64;

  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    const Setting& setting = settings_->each[group.part];
    if (group.part == 0) group.WriteStates(group[states_]);
    std::byte* const rotated = AddRotations(group, setting);
    AddDraws(group, rotated,
             {.sequence = static_cast<uint64_t>(group.part),
              .shots = shots_,
              .indices = group[indices_]});
    for (uint32_t first = setting.begin; first < setting.end; first += kTermsAtOnce)
      AddTotalsOfTerms(group, setting, first, std::min(setting.end - first, kTermsAtOnce));
    if (group.part + 1 < parts_in_group()) return;
    const int64_t count = std::ssize(settings_->bounds);
    const double terms = static_cast<double>(settings_->terms.size()) / static_cast<double>(count);
    group.Add(AddUpEstimates{group[totals_],
                             group[terms_],
                             group[positions_],
                             group[first_terms_],
                             group[bounds_],
                             count,
                             shots_,
                             {group.Output(0), EntryType(shape)}},
              shape.rows * count, {8 + 32 * terms, 50 + 20 * terms});
  }

  // Returns where the states are in the setting's basis.
  std::byte* AddRotations(Group& group, const Setting& setting) const {
    const Shape& shape = group.plan.shape;
    AnyArray from = {group[states_], shape.output};
    const AnyArray to = {group[rotated_], shape.output};
    if (setting.matrix) {
      const GeneralTerm unitary = {.pauli = {1}, .matrix = *setting.matrix};
      group.Add(ApplyTerm{{std::exchange(from, to), to, shape.qubits}, unitary, group.Matrices()},
                shape.rows << shape.qubits, EffortOf(unitary, shape.output));
    }
    for (int bit = 0; bit < shape.qubits; ++bit) {
      if (((setting.in_x | setting.in_y) >> bit & 1U) == 0) continue;
      const bool is_x = (setting.in_x >> bit & 1U) != 0;
      group.Add(
          RotateQubit{std::exchange(from, to), to, bit, is_x ? circuit::kHadamard : circuit::kYToZ},
          shape.rows << (shape.qubits - 1), {4 * static_cast<double>(SizeOf(shape.output)), 30});
    }
    return static_cast<std::byte*>(from.data);
  }

  void AddTotalsOfTerms(Group& group, const Setting& setting, uint32_t first, int64_t count) const {
    const int64_t rows = group.plan.shape.rows;
    SumValues job = {.indices = group[indices_],
                     .shots = shots_,
                     .terms = group[terms_] + first,
                     .partial_sums = {group[partial_sums_], sums_in_row_, count}};
    if (const std::optional<PlacedMatrix>& matrix = setting.matrix) {
      job.eigenvalues = group.Matrices() + matrix->offset + (int64_t{2} << 2 * matrix->qubits);
      job.to_eigenvalue = matrix->to_own;
    }
    const auto summed = static_cast<double>(std::min(shots_, SumValues::kShots));
    group.Add(job, rows * sums_in_row_ * count, {4 * summed, 50 + 6 * summed});
    AddTotals(group,
              {job.partial_sums,
               {group[totals_] + first, ScalarType::kFloat64},
               std::ssize(settings_->terms),
               1},
              rows);
  }

  const std::shared_ptr<const Settings> settings_ =
      std::any_cast<const Checked&>(task().checked).settings;
  const int64_t shots_ = std::any_cast<const Checked&>(task().checked).shots;
  const int64_t sums_in_row_ = CeilDiv(shots_, SumValues::kShots);
  const bool rotates_ = std::ranges::any_of(settings_->each, [](const Setting& each) {
    return each.matrix || (each.in_x | each.in_y) != 0;
  });
  const Room<const DiagonalTerm> terms_ = CopyOf(settings_, settings_->terms);
  const Room<const uint32_t> positions_ = CopyOf(settings_, settings_->positions);
  const Room<const uint32_t> first_terms_ = CopyOf(settings_, settings_->first_terms);
  const Room<const Bounds> bounds_ = CopyOf(settings_, settings_->bounds);
  const Room<std::byte> states_ = ForEachRow(whole().state_bytes());
  const Room<std::byte> rotated_ = ForEachRow(rotates_ ? whole().state_bytes() : 0);
  const Room<uint32_t> indices_ = ForEachRow<uint32_t>(shots_);
  const Room<double> partial_sums_ =
      ForEachRow<double>(sums_in_row_ * std::min<uint64_t>(settings_->terms.size(), kTermsAtOnce));
  const Room<double> totals_ = ForEachRow<double>(settings_->terms.size());
};

absl::StatusOr<Task> CheckEstimates(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckShots(arguments.shots));
  if (arguments.moments) return Error(Cause::kBadFraming, "an estimate takes no moments");
  ABSL_RETURN_IF_ERROR(CheckTerms(arguments, *plan.program, true));
  const auto settings =
      std::make_shared<const Settings>(Settings::From(arguments.observables, *plan.program));
  const Shape shape = plan.shape;
  const NamedArray output = {"estimates", EntryType(shape), shape.rows,
                             std::ssize(settings->bounds)};
  return Task{std::move(plan), InputsFor(shape, arguments), PackedArrays::Unaligned(output),
              Checked{settings, static_cast<int64_t>(arguments.shots)}, settings->bytes()};
}

}  // namespace

const Operation operations::kEstimates = {
    "estimates", {}, CheckEstimates, Procedure::Of<Estimates>};

}  // namespace ketstream::kernels
