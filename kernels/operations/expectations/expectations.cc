// The operations that give each row's expectations or variances of some observables. A group's
// states are written to the scratch, or kept on the chip, and are measured a chunk of terms at a
// time. A small circuit's executor does all of that by itself.
#include "absl/status/status_macros.h"
#include "kernels/operations/expectations/applied.h"
#include "kernels/operations/expectations/chain_expectations.h"
#include "kernels/operations/methods/procedures.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

class Expectations : public Measuring {
 public:
  Expectations(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Measuring(backend, task) {
    // Even where they take no memory, the states' size is a measure of the group's time.
    LayOut(RowsWithin(group_bytes, whole().qubits, on_chip_ ? whole().state_bytes() : 0));
  }

 private:
  void AddMeasurements(Group& group, AnyArray out) const override {
    if (!on_chip_) group.WriteStates(group[states_]);
    AddPlain(group, *observables(), out);
    for (const Observables::Applied& each : observables()->applied) AddApplied(group, each, out);
  }

  void AddPlain(Group& group, const Observables& observables, AnyArray out) const {
    const Shape& shape = group.plan.shape;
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
        return term > 0 && term < observables.plain_terms &&
               observables.terms[term - 1].observable == observables.terms[term].observable;
      };
      AddTotals(group,
                {.partial_sums = measure.partial_sums,
                 .out = out.From(first),
                 .row_stride = observables.count,
                 .output_stride = 1,
                 .added = is_split_at(chunk.begin) ? 1 : 0,
                 .bounds = group[bounds_] + first,
                 .bounded = chunk.observables - (is_split_at(chunk.end) ? 1 : 0)},
                shape.rows);
    }
  }

  void AddApplied(Group& group, const Observables::Applied& observable, AnyArray out) const {
    const Shape& shape = group.plan.shape;
    const PartialSums partial_sums = AddExpectation(
        group, observable, {group[states_], shape.output}, shape, backend().traits().space,
        {group[terms_], group.Matrices(), group[product_], group[applied_sums_]});
    AddTotals(group,
              {.partial_sums = partial_sums,
               .out = out.From(observable.number),
               .row_stride = observables()->count,
               .output_stride = 1,
               .bounds = group[bounds_] + observable.number,
               .bounded = 1},
              shape.rows);
  }

  const bool applies_ = !observables()->applied.empty();
  const bool on_chip_ =
      !applies_ && observables()->chunks.size() == 1 && backend().MeasuresOnChip(task().plan);
  const Room<const PauliTerm> terms_ = CopyOf(observables(), observables()->terms);
  const Room<const Bounds> bounds_ = CopyOf(observables(), observables()->bounds);
  const Room<std::byte> states_ = ForEachRow(on_chip_ ? 0 : whole().state_bytes());
  const Room<double> partial_sums_ = ForEachRow<double>(
      SumsInRow() * std::min<int64_t>(observables()->count, Observables::kMostInChunk));
  const Room<std::byte> product_ = ForEachRow(applies_ ? whole().state_bytes() : 0);
  const Room<double> applied_sums_ =
      ForEachRow<double>(AppliedSumsInRow(*observables(), whole().qubits));
};

class SmallExpectations : public Measuring {
 public:
  static bool Suits(const Backend& backend, const Task& task) {
    // A built-in encoding has a kernel of its own, which checks the rows.
    return std::holds_alternative<Interpreted>(task.plan.family()) &&
           ObservablesOf(task)->applied.empty() &&
           ObservablesOf(task)->terms.size() <= SmallRun::kMostTerms &&
           backend.IsSmall(task.plan, SmallRun::Result::kExpectations);
  }

  SmallExpectations(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Measuring(backend, task) {
    // Even where they take no memory, the states' size is a measure of the group's time.
    LayOutSmall(RowsWithin(group_bytes, whole().qubits, has_start_ ? 0 : whole().state_bytes()),
                observables()->terms.size());
  }

 private:
  void AddMeasurements(Group& group, AnyArray out) const override {
    group.RunSmall({SmallRun::Result::kExpectations,
                    {.states = group[starts_], .expectations = out.data},
                    observables()->terms,
                    observables()->bounds});
  }

  const bool has_start_ = task().plan.Start().has_value();
  const Room<std::byte> starts_ = ForEachRow(has_start_ ? whole().state_bytes() : 0);
};

absl::StatusOr<Task> CheckMeasuring(Plan plan, const Arguments& arguments, bool gives_variances) {
  ABSL_ASSIGN_OR_RETURN(auto observables,
                        Observables::From(arguments, *plan.program, Observables::Use::kExpectations,
                                          gives_variances || arguments.moments));
  const Shape shape = plan.shape;
  const NamedArray output = {gives_variances ? "variances" : "expectations", EntryType(shape),
                             shape.rows, observables->count / (gives_variances ? 2 : 1)};
  return Task{std::move(plan),    InputsFor(shape, arguments), PackedArrays::Unaligned(output),
              observables,        observables->bytes(),        0,
              observables->method};
}

absl::StatusOr<Task> CheckExpectations(Plan plan, const Arguments& arguments) {
  return CheckMeasuring(std::move(plan), arguments, false);
}

absl::StatusOr<Task> CheckVariances(Plan plan, const Arguments& arguments) {
  return CheckMeasuring(std::move(plan), arguments, true);
}

std::unique_ptr<Procedure> PlanExpectations(const Backend& backend, const Task& task,
                                            uint64_t group_bytes) {
  if (TakesMethod(backend, task)) return PlanValuesByMethod(backend, task, group_bytes);
  if (ObservablesOf(task)->in_chain)
    return Procedure::Of<ChainExpectations>(backend, task, group_bytes);
  return (SmallExpectations::Suits(backend, task)
              ? Procedure::Of<SmallExpectations>
              : Procedure::Of<Expectations>)(backend, task, group_bytes);
}

}  // namespace

const Operation operations::kExpectations = {
    "expectations", {CompileFor::Reads::kPauliStrings}, CheckExpectations, PlanExpectations};
const Operation operations::kVariances = {
    "variances", {CompileFor::Reads::kPauliStrings}, CheckVariances, PlanExpectations};

}  // namespace ketstream::kernels
