// The operation that gives each row's expectations of some observables. A group's states are
// written to the scratch, or kept on the chip, and are measured a chunk of terms at a time.
#include "absl/status/status_macros.h"
#include "kernels/operations/expectations/chain_expectations.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/groups.h"

namespace ketstream::kernels {
namespace {

class Expectations : public Procedure {
 public:
  Expectations(const Backend& backend, Task task, uint64_t group_bytes)
      : backend_(backend),
        task_(std::move(task)),
        observables_(std::any_cast<std::shared_ptr<const Observables>>(task_.checked)),
        on_chip_(observables_->chunks.size() == 1 && backend.MeasuresOnChip(task_.plan)),
        sums_in_row_(SumsInRow(backend, task_.plan.shape.qubits)) {
    const Shape& shape = task_.plan.shape;
    const uint64_t state_bytes = on_chip_ ? 0 : shape.state_bytes();
    const uint64_t sum_bytes = sizeof(double) * sums_in_row_ *
                               std::min<int64_t>(observables_->count, Observables::kMostInChunk);
    // Even where they take no memory, the states' size is a measure of the group's time.
    rows_ = RowsInGroup(shape, group_bytes, shape.state_bytes() + sum_bytes);
    offsets_.Add(backend.ScratchBytes(task_.plan.WithRows(rows_)));
    terms_ = offsets_.Add(sizeof(PauliTerm) * observables_->terms.size());
    bounds_ = offsets_.Add(std::span(observables_->bounds).size_bytes());
    states_ = offsets_.Add(rows_ * state_bytes);
    partial_sums_ = offsets_.Add(rows_ * sum_bytes);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }
  int64_t group_rows() const override { return rows_; }

  Loops GroupAt(int64_t first_row, const Arrays& arrays) const override {
    const Plan plan = task_.plan.WithRows(std::min(rows_, task_.plan.shape.rows - first_row));
    const Shape& shape = plan.shape;
    const Observables& observables = *observables_;
    Arrays own = {arrays.input + first_row * shape.row_bytes(), arrays.scratch + states_,
                  arrays.scratch};
    Sequence sequence(backend_);
    if (first_row == 0) {
      sequence.Upload(observables_, observables.terms, arrays.scratch + terms_);
      sequence.Upload(observables_, observables.bounds, arrays.scratch + bounds_);
    }
    if (!on_chip_) sequence.Add(backend_.WriteStates(plan, own));
    for (const Observables::Chunk& chunk : observables.chunks) {
      const Measure measure = {
          {reinterpret_cast<const PauliTerm*>(arrays.scratch + terms_) + chunk.begin,
           chunk.end - chunk.begin,
           shape.qubits,
           {own.output, shape.output}},
          {reinterpret_cast<double*>(arrays.scratch + partial_sums_), sums_in_row_,
           chunk.observables}};
      if (on_chip_) {
        own.measure = &measure;
        sequence.Add(backend_.WriteStates(plan, own));
        own.measure = nullptr;
      } else {
        sequence.Add(measure, shape.rows << measure.on.share_bits(), EffortOf(chunk, shape.output));
      }
      const uint32_t first = observables.terms[chunk.begin].observable;
      // A long observable's terms may begin in an earlier chunk, or end in a later one.
      const auto is_split_at = [&](int term) {
        return term > 0 && term < std::ssize(observables.terms) &&
               observables.terms[term - 1].observable == observables.terms[term].observable;
      };
      const AnyArray out = {task_.outputs.RowAt(arrays.output, 0, first_row), EntryType(shape)};
      AddTotals(sequence,
                {.partial_sums = measure.partial_sums,
                 .out = out.From(first),
                 .row_stride = observables.count,
                 .output_stride = 1,
                 .added = is_split_at(chunk.begin) ? 1 : 0,
                 .bounds = reinterpret_cast<const Bounds*>(arrays.scratch + bounds_) + first,
                 .bounded = chunk.observables - (is_split_at(chunk.end) ? 1 : 0)},
                shape.rows);
    }
    return std::move(sequence).Finish();
  }

 private:
  const Backend& backend_;
  const Task task_;
  const std::shared_ptr<const Observables> observables_;
  const bool on_chip_;
  const int64_t sums_in_row_;
  int64_t rows_;
  // The scratch starts with that of WriteStates.
  Offsets offsets_;
  uint64_t terms_;
  uint64_t bounds_;
  uint64_t states_;
  uint64_t partial_sums_;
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
  if (std::any_cast<std::shared_ptr<const Observables>>(task.checked)->in_chain)
    return PlanChainExpectations(backend, task, group_bytes);
  return std::make_unique<Expectations>(backend, task, group_bytes);
}

}  // namespace

const Operation operations::kExpectations = {
    "expectations", {CompileFor::Reads::kPauliStrings}, CheckExpectations, PlanExpectations};

}  // namespace ketstream::kernels
