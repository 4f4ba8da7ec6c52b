// Runs jobs, which are small kernels that are written once for host and device. A job is called
// once for each of its indices, in any order, and no two calls write the same place. So every sum
// has a fixed order. One that can meet a bad value also takes a function to report it to.
#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <span>
#include <variant>

#include "kernels/chain/jobs.h"
#include "kernels/kernels.h"
#include "kernels/math/checks.h"
#include "kernels/training/basis_jobs.h"
#include "kernels/training/jobs.h"

namespace ketstream::kernels {

using Job = std::variant<training::Fold, training::Collect, training::SumCotangentSizes,
                         training::ScaleCotangents, training::Measure, training::Observe,
                         training::RowArithmetic, training::BackwardPass, training::AddUpWeights,
                         training::Project, training::WriteRowGradient, training::MeasureBasis,
                         chain::Evaluate, chain::MakeSites, chain::ExtendEnvironments,
                         chain::MeasureTerms, chain::AddUpTerms, CheckFactors<Product>,
                         CheckFactors<Basis>, CheckFactors<Layered>, CheckAmplitudes>;

template <typename Own, typename Report>
KETSTREAM_INLINE void RunIndex(const Own& job, int64_t index, Report report) {
  if constexpr (requires { job(index, report); }) {
    job(index, report);
  } else {
    job(index);
  }
}

// What one of a job's indices takes.
struct Effort {
  double bytes = 0;
  double flops = 0;
};

// As in Kernels, making a loop runs nothing.
class JobRunner {
 public:
  virtual ~JobRunner() = default;

  // Measure and Unwind give a part for each 2^this of a row's amplitudes.
  virtual int summed_qubits() const = 0;
  // The scratch with which a group of rows runs best.
  virtual uint64_t group_bytes() const = 0;

  // Copies host memory that `owner` keeps.
  virtual Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                      std::byte* to) const = 0;

  virtual Loop Run(const Job& job, int64_t indices, Effort effort) const = 0;

  // Whether WriteStates can do a Measure itself, while the plan's states are on the chip.
  virtual bool MeasuresOnChip(const Plan& plan) const = 0;
};

// Gathers loops.
class Sequence {
 public:
  explicit Sequence(const JobRunner& jobs) : jobs_(jobs) {}

  void Add(Loop loop) { loops_.push_back(std::move(loop)); }
  void Add(Loops loops) { std::ranges::move(loops, std::back_inserter(loops_)); }
  void Add(const Job& job, int64_t indices, Effort effort) {
    if (indices > 0) Add(jobs_.Run(job, indices, effort));
  }
  template <typename Table>
  void Upload(std::shared_ptr<const void> owner, const Table& table, std::byte* to) {
    Add(jobs_.Upload(std::move(owner), std::as_bytes(std::span(table)), to));
  }

  Loops Finish() && { return std::move(loops_); }

 private:
  const JobRunner& jobs_;
  Loops loops_;
};

}  // namespace ketstream::kernels
