#include "kernels/cuda/executor_costs.h"

namespace ketstream::kernels::cuda {
int64_t TypicalRows(int, SmallRun::Result) { return 1; }
Time SmallTime(const Plan& plan, SmallRun::Result, size_t, const Speeds&) { return {1e-5, 3e-11 * plan.shape.amplitudes()}; }
Time TileTime(const Plan&, SmallRun::Result, size_t, const Speeds&) { return {1e-4, 1}; }
}  // namespace ketstream::kernels::cuda
