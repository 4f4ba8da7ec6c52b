// What expectations and gradients need of a device, beside its states.
#pragma once

#include <memory>
#include <span>

#include "kernels/kernels.h"
#include "kernels/training/jobs.h"

namespace ketstream::kernels::training {

// What one of a job's indices takes.
struct Effort {
  double bytes = 0;
  double flops = 0;
};

// As in Kernels, making a loop runs nothing.
class Executor {
 public:
  virtual ~Executor() = default;

  // Measure and Unwind give a part for each 2^this of a row's amplitudes.
  virtual int part_qubits() const = 0;
  // The scratch with which a group of rows runs best.
  virtual uint64_t group_bytes() const = 0;

  // Copies host memory that `owner` keeps.
  virtual Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                      std::byte* to) const = 0;

  virtual Loop Run(const Job& job, int64_t indices, Effort effort) const = 0;

  // Whether WriteStates can do a Measure itself, while the plan's states are on the chip.
  virtual bool MeasuresOnChip(const Plan& plan) const = 0;
};

}  // namespace ketstream::kernels::training
