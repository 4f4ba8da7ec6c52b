// The encodings as circuits, applied gate by gate in long double. Slow, and independent of both
// engines: it shares only the Request type with them.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "kernels/encodings/compile.h"

namespace ketstream::testing {

using Exact = std::complex<long double>;

// The state of one valid row.
std::vector<Exact> OracleState(const kernels::Request& request,
                               std::span<const std::complex<double>> row);

// The same for a request that has a circuit.
std::vector<Exact> CircuitState(const kernels::Request& request,
                                std::span<const std::complex<double>> row);

}  // namespace ketstream::testing
