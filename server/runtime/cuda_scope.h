// CUDA keeps a current context and a mode of capture for each thread. Inside a caller's process,
// other libraries rely on both.
#pragma once

#include "common/cuda_driver.h"
#include "kernels/cuda/status.h"

namespace ketstream::server {

// Keeps this thread's calls from breaking another thread's capture of a CUDA graph. Returns the
// mode that the thread had.
inline cudaStreamCaptureMode AllowCaptures() {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

// Makes a GPU's primary context current and allows captures, and at its end restores the thread's
// own context and mode. The driver must have been loaded.
class CudaScope {
 public:
  explicit CudaScope(int ordinal) : driver_(**CudaDriver::Get()) {
    driver_.cuCtxGetCurrent(&context_);
    status_ = CudaStatus(cudaSetDevice(ordinal), "cudaSetDevice");
    if (status_.ok()) mode_ = AllowCaptures();
  }
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;
  ~CudaScope() {
    if (status_.ok()) cudaThreadExchangeStreamCaptureMode(&mode_);
    driver_.cuCtxSetCurrent(context_);
  }

  const absl::Status& status() const { return status_; }

 private:
  const CudaDriver& driver_;
  CUcontext context_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeGlobal;
  absl::Status status_;
};

}  // namespace ketstream::server
