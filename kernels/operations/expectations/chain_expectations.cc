// Expectations that need no state vector. In a chain, a term is contracted over its own qubits,
// between the two environments. In a basis state it is read from the row's bits.
#include "kernels/operations/expectations/chain_expectations.h"

#include "kernels/operations/expectations/basis_jobs.h"
#include "kernels/operations/shared/groups.h"
#include "kernels/operations/shared/row_check.h"
#include "kernels/operations/shared/sites.h"

namespace ketstream::kernels {
namespace {

// NOLINTBEGIN(bugprone-unchecked-optional-access): it is made only for observables in a chain.
class ChainExpectations : public Procedure {
 public:
  ChainExpectations(const Backend& backend, Task task, uint64_t group_bytes)
      : backend_(backend),
        task_(std::move(task)),
        observables_(std::any_cast<std::shared_ptr<const Observables>>(task_.checked)),
        basis_(std::get_if<Basis>(&task_.plan.family())),
        bond_(basis_ != nullptr ? 1 : task_.plan.program->chain->bond()) {
    const Shape& shape = task_.plan.shape;
    const ChainTerms& terms = *observables_->in_chain;
    const chain::Chain* chain = task_.plan.program->chain.get();
    const uint64_t site_bytes = chain != nullptr ? 2 * sizeof(Complex<double>) * bond_ * bond_ : 0;
    const std::array<std::pair<uint64_t*, uint64_t>, 4> of_row = {
        {{&at_.sites, site_bytes * shape.qubits},
         {&at_.environments, site_bytes * shape.qubits},
         {&at_.passing, site_bytes * terms.terms.size()},
         {&at_.partial_sums, sizeof(double) * bond_ * terms.terms.size()}}};
    uint64_t row_bytes = sizeof(double) * (chain != nullptr ? chain->angles()->size().values : 1);
    for (const auto& [offset, bytes] : of_row) row_bytes += bytes;
    rows_ = RowsInGroup({.rows = shape.rows}, group_bytes, row_bytes);
    offsets_.Add(chain != nullptr ? chain::ScratchBytes(task_.plan.WithRows(rows_)) : 0);
    at_.terms = offsets_.Add(std::span(terms.terms).size_bytes());
    at_.letters = offsets_.Add(std::span(terms.letters).size_bytes());
    at_.first_terms = offsets_.Add(std::span(terms.first_terms).size_bytes());
    at_.bounds = offsets_.Add(std::span(observables_->bounds).size_bytes());
    for (const auto& [offset, bytes] : of_row) *offset = offsets_.Add(rows_ * bytes);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }
  int64_t group_rows() const override { return rows_; }

  Loops GroupAt(int64_t first_row, const Arrays& arrays) const override {
    const Plan plan = task_.plan.WithRows(std::min(rows_, task_.plan.shape.rows - first_row));
    const Shape& shape = plan.shape;
    const ChainTerms& terms = *observables_->in_chain;
    std::byte* const scratch = arrays.scratch;
    const Arrays own = {arrays.input + first_row * shape.row_bytes(), scratch + at_.sites, scratch};
    Sequence sequence(backend_);
    if (first_row == 0) {
      sequence.Upload(observables_, terms.terms, scratch + at_.terms);
      sequence.Upload(observables_, terms.letters, scratch + at_.letters);
      sequence.Upload(observables_, terms.first_terms, scratch + at_.first_terms);
      sequence.Upload(observables_, observables_->bounds, scratch + at_.bounds);
    }
    // So that an encoding's bad value has the same error as it has for states.
    sequence.Add(CheckValues(backend_, plan, own));
    basis_ != nullptr ? MeasureInBasis(plan, own, sequence) : MeasureInChain(plan, own, sequence);

    const int64_t count = observables_->count;
    const double each =
        static_cast<double>(terms.terms.size() * bond_) / static_cast<double>(count);
    sequence.Add(
        chain::AddUpTerms{reinterpret_cast<double*>(scratch + at_.partial_sums),
                          shape.rows,
                          bond_,
                          reinterpret_cast<uint32_t*>(scratch + at_.first_terms),
                          reinterpret_cast<Bounds*>(scratch + at_.bounds),
                          count,
                          {task_.outputs.RowAt(arrays.output, 0, first_row), EntryType(shape)}},
        shape.rows * count, {8 + 8 * each, 50 + 4 * each});
    return std::move(sequence).Finish();
  }

 private:
  // MeasureInChain and MeasureInBasis leave each term's expectation in the scratch's partial sums.
  void MeasureInChain(const Plan& plan, const Arrays& arrays, Sequence& sequence) const {
    const Shape& shape = plan.shape;
    const ChainTerms& terms = *observables_->in_chain;
    std::byte* const scratch = arrays.scratch;
    const auto numbers = [&](uint64_t offset) {
      return reinterpret_cast<Complex<double>*>(scratch + offset);
    };
    sequence.Add(chain::WriteSites(backend_, plan, arrays));
    const chain::Environments all = {{numbers(at_.sites), shape.qubits, bond_},
                                     numbers(at_.environments)};
    const Effort effort = {64.0 * bond_, 100 + 64.0 * bond_ * bond_};
    for (int distance = 0; distance + 1 < shape.qubits; ++distance)
      sequence.Add(chain::ExtendEnvironments{all, distance}, shape.rows * 2 * bond_, effort);
    for (int distance = 0; distance < std::ssize(terms.unfinished); ++distance) {
      sequence.Add(
          chain::MeasureTerms{all, shape.rows, reinterpret_cast<chain::Term*>(scratch + at_.terms),
                              reinterpret_cast<chain::Letter*>(scratch + at_.letters), distance,
                              numbers(at_.passing),
                              reinterpret_cast<double*>(scratch + at_.partial_sums)},
          terms.unfinished[distance] * shape.rows * bond_, effort);
    }
  }

  void MeasureInBasis(const Plan& plan, const Arrays& arrays, Sequence& sequence) const {
    const ChainTerms& terms = *observables_->in_chain;
    const double letters =
        static_cast<double>(terms.letters.size()) / static_cast<double>(terms.terms.size() + 1);
    sequence.Add(MeasureBasis{plan.shape,
                              *basis_,
                              {arrays.input, plan.shape.input},
                              reinterpret_cast<chain::Term*>(arrays.scratch + at_.terms),
                              reinterpret_cast<chain::Letter*>(arrays.scratch + at_.letters),
                              reinterpret_cast<double*>(arrays.scratch + at_.partial_sums)},
                 std::ssize(terms.terms) * plan.shape.rows, {8 + 8 * letters, 50 + 50 * letters});
  }

  const Backend& backend_;
  const Task task_;
  const std::shared_ptr<const Observables> observables_;
  // Null if the program has a chain.
  const Basis* const basis_;
  const int bond_;
  int64_t rows_;
  // The scratch starts with that of WriteSites.
  Offsets offsets_;
  struct {
    uint64_t terms, letters, first_terms, bounds, sites, environments, passing, partial_sums;
  } at_ = {};
};
// NOLINTEND(bugprone-unchecked-optional-access)

}  // namespace

std::unique_ptr<Procedure> PlanChainExpectations(const Backend& backend, const Task& task,
                                                 uint64_t group_bytes) {
  return std::make_unique<ChainExpectations>(backend, task, group_bytes);
}

}  // namespace ketstream::kernels
