// What a circuit costs in each of a GPU's two executors, as benchmarks/executor_benchmark.cc
// measures it.
#pragma once

#include "kernels/backend/primitives.h"
#include "kernels/encodings/program.h"

namespace ketstream::kernels::cuda {

// A card's peak speeds, for each second.
struct Speeds {
  double bytes;
  double float32_flops;
  double float64_flops;
};

struct Time {
  constexpr double For(int64_t rows) const {
    return least_seconds + row_seconds * static_cast<double>(rows);
  }

  // What one row takes with its launches, and what each row adds once the GPU is full.
  double least_seconds;
  double row_seconds;
};

// The batch for which an executor is chosen. A real batch's size can't count, since the two
// executors round differently.
int64_t TypicalRows(int qubits, SmallRun::Result result);

// The plan must have a small circuit. `terms` is the number of the observables' Pauli terms.
Time SmallTime(const Plan& plan, SmallRun::Result result, size_t terms, const Speeds& speeds);
Time TileTime(const Plan& plan, SmallRun::Result result, size_t terms, const Speeds& speeds);

}  // namespace ketstream::kernels::cuda
