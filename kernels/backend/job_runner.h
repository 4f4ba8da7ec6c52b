// The half of a backend from which operations compose their own work: jobs, uploads and the
// primitives.
#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <span>

#include "kernels/backend/backend.h"
#include "kernels/backend/job.h"
#include "kernels/backend/primitives.h"

namespace ketstream::kernels {

// What one of a job's indices takes, from which a backend estimates its time.
struct Effort {
  double bytes = 0;
  double flops = 0;
};

// Making a loop runs nothing, as in Backend. Thread-safe.
class JobRunner {
 public:
  virtual ~JobRunner() = default;

  // Measure and BackwardPass give one partial sum for each 2^this of a row's amplitudes.
  virtual int summed_qubits() const = 0;
  // The scratch with which a group of rows runs best.
  virtual uint64_t group_bytes() const = 0;

  // Copies host memory, which `owner` keeps alive, to the backend's.
  virtual Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                      std::byte* to) const = 0;

  // Returns where kernels find some of a program's `tables`, and adds to `loops` any copy that they
  // need. A backend keeps the tables for as long as the program lives, if it has room. Otherwise
  // they go to `spare`, in the scratch.
  virtual const std::byte* Prepare(const std::shared_ptr<const Program>& program,
                                   std::span<const std::byte> tables, std::byte* spare,
                                   Loops& loops) const = 0;

  virtual Loop Run(Job job, int64_t indices, Effort effort) const = 0;
  virtual Loop Run(const Measure& measure, int64_t shares, Effort effort) const = 0;
  virtual Loop Run(const BackwardPass& pass, int64_t tiles, Effort effort) const = 0;

  // Whether WriteStates can do a Measure itself, while the plan's states are on the chip.
  virtual bool MeasuresOnChip(const Plan& plan) const = 0;
};

// Gathers loops that will run one after another.
class Sequence {
 public:
  explicit Sequence(const JobRunner& jobs) : jobs_(jobs) {}

  void Add(Loop loop) { loops_.push_back(std::move(loop)); }
  void Add(Loops loops) { std::ranges::move(loops, std::back_inserter(loops_)); }
  // `own` is a job or a primitive.
  template <typename Own>
  void Add(const Own& own, int64_t indices, Effort effort) {
    if (indices == 0) return;
    if constexpr (requires { jobs_.Run(own, indices, effort); }) {
      Add(jobs_.Run(own, indices, effort));
    } else {
      Add(jobs_.Run(Job::Of(own), indices, effort));
    }
  }
  template <typename Table>
  void Upload(std::shared_ptr<const void> owner, const Table& table, std::byte* to) {
    Add(jobs_.Upload(std::move(owner), std::as_bytes(std::span(table)), to));
  }

  // As JobRunner::Prepare.
  const std::byte* Prepare(const Plan& plan, std::span<const std::byte> tables, std::byte* spare) {
    return jobs_.Prepare(plan.program, tables, spare, loops_);
  }

  Loops Finish() && { return std::move(loops_); }

 private:
  const JobRunner& jobs_;
  Loops loops_;
};

}  // namespace ketstream::kernels
