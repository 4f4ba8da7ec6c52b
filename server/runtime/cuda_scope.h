// CUDA keeps a current context and a mode of capture for each thread. Inside a caller's process,
// other libraries rely on both.
#pragma once

#include "common/cuda_driver.h"
#include "kernels/cuda/status.h"

namespace ketstream::server {

// Keeps this thread's calls from breaking another thread's capture of a CUDA graph. Returns the
// mode that the thread had. The runtime's own function for this would make a context on GPU 0.
inline CUstreamCaptureMode AllowCaptures() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  (*CudaDriver::Get())->cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

// Makes a GPU's primary context current and allows captures, and at its end restores the thread's
// own context and mode. The driver must have been loaded.
class CudaScope {
 public:
  explicit CudaScope(int ordinal) : driver_(**CudaDriver::Get()) {
    driver_.cuCtxGetCurrent(&context_);
    status_ = CudaStatus(cudaSetDevice(ordinal), "cudaSetDevice");
  }
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;
  ~CudaScope() {
    driver_.cuCtxSetCurrent(context_);
    driver_.cuThreadExchangeStreamCaptureMode(&mode_);
  }

  const absl::Status& status() const { return status_; }

 private:
  const CudaDriver& driver_;
  CUcontext context_ = nullptr;
  CUstreamCaptureMode mode_ = AllowCaptures();
  absl::Status status_;
};

}  // namespace ketstream::server
