// Launches the kernels of a circuit. Each is queued on `stream`, and none synchronises.
#pragma once

#include "kernels/backend/primitives.h"
#include "kernels/cuda/encode.h"

namespace ketstream::kernels::cuda {

// A batch, and where its circuit's arrays are on the device.
struct CircuitLaunch {
  Shape shape;
  circuit::Size size;
  circuit::Code code;
  const void* input;
  void* states;
  // For one group of rows.
  double* values;
  void* coefficients;
  // If it has terms, it takes the place of storing the states.
  Measure measure;
};

cudaError_t PrepareCircuits();

// From the values of a group of `rows`. It leaves any error to cudaGetLastError.
void LaunchCoefficients(const CircuitLaunch& launch, const circuit::Pass& pass, int64_t rows,
                        cudaStream_t stream);

cudaError_t RunStage(const CircuitLaunch& launch, const circuit::Stage& stage, FaultSink faults,
                     cudaStream_t stream);

}  // namespace ketstream::kernels::cuda
