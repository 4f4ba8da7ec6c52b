// Expectations: a group's states are written to the scratch, and measured a chunk at a time.
#include "kernels/training/procedures.h"

namespace ketstream::kernels::training {
namespace {

class Expectations : public Procedure {
 public:
  Expectations(const Backend& backend, Task task, uint64_t group_bytes)
      : backend_(backend),
        task_(std::move(task)),
        on_chip_(task_.observables->chunks.size() == 1 &&
                 backend.jobs().MeasuresOnChip(task_.plan)),
        sums_in_row_(SumsInRow(backend.jobs(), task_.plan.shape.qubits)) {
    const Shape& shape = task_.plan.shape;
    const uint64_t state_bytes = on_chip_ ? 0 : shape.state_bytes();
    const uint64_t sum_bytes =
        sizeof(double) * sums_in_row_ *
        std::min<int64_t>(task_.observables->count, Observables::kMostInChunk);
    // Even where they take no memory, the states' size is a measure of the group's time.
    rows_ = RowsInGroup(shape, group_bytes, shape.state_bytes() + sum_bytes);
    offsets_.Add(backend.ScratchBytes(task_.plan.WithRows(rows_)));
    terms_ = offsets_.Add(sizeof(PauliTerm) * task_.observables->terms.size());
    bounds_ = offsets_.Add(std::span(task_.observables->bounds).size_bytes());
    states_ = offsets_.Add(rows_ * state_bytes);
    partial_sums_ = offsets_.Add(rows_ * sum_bytes);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }
  int64_t group_rows() const override { return rows_; }

  Loops GroupAt(int64_t first_row, const Arrays& arrays) const override {
    const Plan plan = task_.plan.WithRows(std::min(rows_, task_.plan.shape.rows - first_row));
    const Shape& shape = plan.shape;
    const Observables& observables = *task_.observables;
    Arrays own = {arrays.input + first_row * shape.row_bytes(), arrays.scratch + states_,
                  arrays.scratch};
    Sequence sequence(backend_.jobs());
    if (first_row == 0) {
      sequence.Upload(task_.observables, observables.terms, arrays.scratch + terms_);
      sequence.Upload(task_.observables, observables.bounds, arrays.scratch + bounds_);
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
      const AnyArray out = {arrays.output + first_row * task_.value_bytes(), EntryType(shape)};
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

}  // namespace

std::unique_ptr<Procedure> ForExpectations(const Backend& backend, const Task& task,
                                           uint64_t group_bytes) {
  return std::make_unique<Expectations>(backend, task, group_bytes);
}

}  // namespace ketstream::kernels::training
