// The operation that gives each row's expectations of some observables. A group's states are
// written to the scratch, or kept on the chip, and are measured a chunk of terms at a time. A
// small circuit's executor does all of that by itself.
#include "absl/status/status_macros.h"
#include "kernels/operations/expectations/chain_expectations.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {
namespace {

class Expectations : public Procedure {
 public:
  Expectations(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Procedure(backend, task) {
    // Even where they take no memory, the states' size is a measure of the group's time.
    LayOut(RowsWithin(group_bytes, whole().qubits, on_chip_ ? whole().state_bytes() : 0));
  }

 private:
  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    const Observables& observables = *observables_;
    if (!on_chip_) group.WriteStates(group[states_]);
    for (const Observables::Chunk& chunk : observables.chunks) {
      const Measure measure = {{group[terms_] + chunk.begin,
                                chunk.end - chunk.begin,
                                shape.qubits,
                                {group[states_], shape.output}},
                               {group[partial_sums_], SumsInRow(), chunk.observables}};
      if (on_chip_) {
        group.WriteStates(group[states_], &measure);
      } else {
        group.Add(measure, shape.rows << measure.on.share_bits(), EffortOf(chunk, shape.output));
      }
      const uint32_t first = observables.terms[chunk.begin].observable;
      // A long observable's terms may begin in an earlier chunk, or end in a later one.
      const auto is_split_at = [&](int term) {
        return term > 0 && term < std::ssize(observables.terms) &&
               observables.terms[term - 1].observable == observables.terms[term].observable;
      };
      AddTotals(group,
                {.partial_sums = measure.partial_sums,
                 .out = AnyArray{group.Output(0), EntryType(shape)}.From(first),
                 .row_stride = observables.count,
                 .output_stride = 1,
                 .added = is_split_at(chunk.begin) ? 1 : 0,
                 .bounds = group[bounds_] + first,
                 .bounded = chunk.observables - (is_split_at(chunk.end) ? 1 : 0)},
                shape.rows);
    }
  }

  const std::shared_ptr<const Observables> observables_ = ObservablesOf(task());
  const bool on_chip_ = observables_->chunks.size() == 1 && backend().MeasuresOnChip(task().plan);
  const Room<const PauliTerm> terms_ = CopyOf(observables_, observables_->terms);
  const Room<const Bounds> bounds_ = CopyOf(observables_, observables_->bounds);
  const Room<std::byte> states_ = ForEachRow(on_chip_ ? 0 : whole().state_bytes());
  const Room<double> partial_sums_ = ForEachRow<double>(
      SumsInRow() * std::min<int64_t>(observables_->count, Observables::kMostInChunk));
};

class SmallExpectations : public Procedure {
 public:
  static bool Suits(const Backend& backend, const Task& task) {
    // A built-in encoding has a kernel of its own, which checks the rows.
    return std::holds_alternative<Interpreted>(task.plan.family()) &&
           ObservablesOf(task)->terms.size() <= SmallRun::kMostTerms &&
           backend.IsSmall(task.plan, SmallRun::Result::kExpectations);
  }

  SmallExpectations(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Procedure(backend, task) {
    // Even where they take no memory, the states' size is a measure of the group's time.
    LayOutSmall(RowsWithin(group_bytes, whole().qubits, has_start_ ? 0 : whole().state_bytes()),
                observables_->terms.size());
  }

 private:
  void AddLoops(Group& group) const override {
    group.RunSmall({SmallRun::Result::kExpectations,
                    {.states = group[starts_], .expectations = group.Output(0)},
                    observables_->terms,
                    observables_->bounds});
  }

  const std::shared_ptr<const Observables> observables_ = ObservablesOf(task());
  const bool has_start_ = task().plan.Start().has_value();
  const Room<std::byte> starts_ = ForEachRow(has_start_ ? whole().state_bytes() : 0);
};

absl::StatusOr<Task> CheckExpectations(Plan plan, const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(auto observables,
                        Observables::From(arguments.observables, *plan.program, false));
  const Shape shape = plan.shape;
  return Task{
      std::move(plan), PackedArrays::Unaligned(RowsOf(shape)),
      PackedArrays::Unaligned({"expectations", EntryType(shape), shape.rows, observables->count}),
      observables, observables->bytes()};
}

std::unique_ptr<Procedure> PlanExpectations(const Backend& backend, const Task& task,
                                            uint64_t group_bytes) {
  if (ObservablesOf(task)->in_chain)
    return Procedure::Of<ChainExpectations>(backend, task, group_bytes);
  return (SmallExpectations::Suits(backend, task)
              ? Procedure::Of<SmallExpectations>
              : Procedure::Of<Expectations>)(backend, task, group_bytes);
}

}  // namespace

const Operation operations::kExpectations = {
    "expectations", {CompileFor::Reads::kPauliStrings}, CheckExpectations, PlanExpectations};

}  // namespace ketstream::kernels
