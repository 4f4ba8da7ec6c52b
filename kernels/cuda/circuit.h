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
  // Scratch for the values and the coefficients of one group of rows.
  double* values;
  void* coefficients;
  // If this has terms, the states are measured on the chip and never stored.
  Measure measure;
};

cudaError_t PrepareCircuits();

// Evaluates a pass's coefficients from the values of a group of `rows`. It leaves any error to
// cudaGetLastError.
void LaunchCoefficients(const CircuitLaunch& launch, const circuit::Pass& pass, int64_t rows,
                        cudaStream_t stream);

cudaError_t RunStage(const CircuitLaunch& launch, const circuit::Stage& stage, FaultSink faults,
                     cudaStream_t stream);

}  // namespace ketstream::kernels::cuda
