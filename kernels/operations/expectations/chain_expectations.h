// Expectations that need no state vector. In a chain, a term is contracted over its own qubits,
// between the two environments. In a basis state it is read from the row's bits.
#pragma once

#include "kernels/operations/expectations/basis_jobs.h"
#include "kernels/operations/expectations/measuring.h"
#include "kernels/operations/shared/row_check.h"
#include "kernels/operations/shared/sites.h"

namespace ketstream::kernels {

// For a task whose observables have `in_chain`.
class ChainExpectations : public Measuring {
 public:
  ChainExpectations(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Measuring(backend, task) {
    const uint64_t values = chain_ != nullptr ? chain_->angles()->size().values : 1;
    const int64_t rows = RowsWithin(group_bytes, 0, sizeof(double) * values);
    LayOut(rows, chain_ != nullptr ? chain::ScratchBytes(task.plan.WithRows(rows)) : 0);
  }

 private:
  void AddMeasurements(Group& group, AnyArray out) const override {
    const Shape& shape = group.plan.shape;
    const Arrays arrays = {group.Input(0), reinterpret_cast<std::byte*>(group[sites_]),
                           group.arrays.scratch};
    // So that an encoding's bad value has the same error as it has for states.
    group.Add(CheckValues(backend(), group.plan, arrays));
    basis_ != nullptr ? MeasureInBasis(group) : MeasureInChain(group, arrays);

    const int64_t count = observables()->count;
    const double each = static_cast<double>(all_.terms.size() * bond_) / static_cast<double>(count);
    group.Add(chain::AddUpTerms{group[partial_sums_], shape.rows, bond_, group[first_terms_],
                                group[bounds_], count, out},
              shape.rows * count, {8 + 8 * each, 50 + 4 * each});
  }

  // MeasureInChain and MeasureInBasis leave each term's expectation in the partial sums.
  void MeasureInChain(Group& group, const Arrays& arrays) const {
    const Shape& shape = group.plan.shape;
    group.Add(chain::WriteSites(backend(), group.plan, arrays));
    const chain::Environments around = {{group[sites_], shape.qubits, bond_}, group[environments_]};
    const Effort effort = {64.0 * bond_, 100 + 64.0 * bond_ * bond_};
    for (int distance = 0; distance + 1 < shape.qubits; ++distance)
      group.Add(chain::ExtendEnvironments{around, distance}, shape.rows * 2 * bond_, effort);
    for (int distance = 0; distance < std::ssize(all_.unfinished); ++distance) {
      group.Add(chain::MeasureTerms{around, shape.rows, group[terms_], group[letters_], distance,
                                    group[passing_], group[partial_sums_]},
                all_.unfinished[distance] * shape.rows * bond_, effort);
    }
  }

  void MeasureInBasis(Group& group) const {
    const Shape& shape = group.plan.shape;
    const double letters =
        static_cast<double>(all_.letters.size()) / static_cast<double>(all_.terms.size() + 1);
    group.Add(MeasureBasis{shape,
                           *basis_,
                           {group.Input(0), shape.input},
                           group[terms_],
                           group[letters_],
                           group[partial_sums_]},
              std::ssize(all_.terms) * shape.rows, {8 + 8 * letters, 50 + 50 * letters});
  }

  // Room for `count` tensors of a site's size in each row.
  Room<Complex<double>> ForSites(uint64_t count) {
    return ForEachRow<Complex<double>>(chain_ != nullptr ? count * 2 * bond_ * bond_ : 0);
  }

  const ChainTerms& all_ = *observables()->in_chain;  // NOLINT(bugprone-unchecked-optional-access)
  // One of these two is null.
  const Basis* const basis_ = std::get_if<Basis>(&task().plan.family());
  const chain::Chain* const chain_ = task().plan.program->chain.get();
  const int bond_ = basis_ != nullptr ? 1 : chain_->bond();
  const Room<const chain::Term> terms_ = CopyOf(observables(), all_.terms);
  const Room<const chain::Letter> letters_ = CopyOf(observables(), all_.letters);
  const Room<const uint32_t> first_terms_ = CopyOf(observables(), all_.first_terms);
  const Room<const Bounds> bounds_ = CopyOf(observables(), observables()->bounds);
  const Room<Complex<double>> sites_ = ForSites(whole().qubits);
  const Room<Complex<double>> environments_ = ForSites(whole().qubits);
  const Room<Complex<double>> passing_ = ForSites(all_.terms.size());
  const Room<double> partial_sums_ = ForEachRow<double>(bond_ * all_.terms.size());
};

}  // namespace ketstream::kernels
