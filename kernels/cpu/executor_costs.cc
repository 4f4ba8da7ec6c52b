#include "kernels/cpu/executor_costs.h"

#include "kernels/backend/tile_work.h"
#include "kernels/compiler/small.h"

namespace ketstream::kernels::cpu {

// The constants are fitted to an AMD EPYC core with AVX2. The way back takes each gate twice and
// probes it, so a gradient's gates cost about four times those of the states.

double SmallNanoseconds(const Plan& plan, SmallRun::Result result, size_t terms) {
  const circuit::SmallCircuit& small = *plan.program->small;
  const bool has_gradients = result == SmallRun::Result::kGradients;
  const double gates = 0.4 * small.work().matrices + 0.28 * small.work().gadgets;
  const double each_amplitude =
      1.2 + (has_gradients ? 4.2 : 1) * gates + 0.15 * static_cast<double>(terms);
  return 20 + each_amplitude * static_cast<double>(plan.shape.amplitudes()) +
         7.5 * small.work().row_factors + (has_gradients ? 4.0 : 1.0) * small.counts().factors;
}

double TileNanoseconds(const Plan& plan, SmallRun::Result result, size_t terms) {
  const bool has_gradients = result == SmallRun::Result::kGradients;
  // A vector has twice as many lanes in single precision.
  const double precision = plan.shape.output == ScalarType::kComplex64 ? 0.53 : 1;
  const double gates = 0.24 * TileWork::Of(*plan.program).gates;
  const double each_amplitude =
      precision * (has_gradients ? 3.9 : 1) * (4 + gates) + 0.25 * static_cast<double>(terms);
  return 140 + each_amplitude * (1 << circuit::PaddedQubits(plan.shape.qubits)) +
         (has_gradients ? 125.0 : 43.0) * plan.program->small->counts().factors;
}

}  // namespace ketstream::kernels::cpu
