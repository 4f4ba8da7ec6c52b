// What a circuit costs in each of the CPU's two executors. The figures are one core's time for one
// row among many, as benchmarks/executor_benchmark.cc measures it.
#pragma once

#include "kernels/backend/primitives.h"
#include "kernels/encodings/program.h"

namespace ketstream::kernels::cpu {

// The plan must have a small circuit. `terms` is the number of the observables' Pauli terms.
double SmallNanoseconds(const Plan& plan, SmallRun::Result result, size_t terms);
double TileNanoseconds(const Plan& plan, SmallRun::Result result, size_t terms);

}  // namespace ketstream::kernels::cpu
