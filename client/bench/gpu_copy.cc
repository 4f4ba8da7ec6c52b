#include "client/bench/gpu_copy.h"

#if KETSTREAM_CUDA
#include <cuda_runtime_api.h>
#endif

#include <algorithm>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"

namespace ketstream::bench {

#if KETSTREAM_CUDA

namespace {

absl::Status Check(cudaError_t error) {
  return error == cudaSuccess ? absl::OkStatus() : absl::InternalError(cudaGetErrorString(error));
}

}  // namespace

absl::Status GpuCopy(int gpu, void* to, const void* from, size_t bytes) {
  ABSL_RETURN_IF_ERROR(Check(cudaSetDevice(gpu)));
  return Check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
}

absl::StatusOr<double> PinnedCopyRate(int gpu, size_t bytes) {
  ABSL_RETURN_IF_ERROR(Check(cudaSetDevice(gpu)));
  void* host = nullptr;
  ABSL_RETURN_IF_ERROR(Check(cudaMallocHost(&host, bytes)));
  const std::unique_ptr<void, decltype(&cudaFreeHost)> host_owner(host, cudaFreeHost);
  void* device = nullptr;
  ABSL_RETURN_IF_ERROR(Check(cudaMalloc(&device, bytes)));
  const std::unique_ptr<void, decltype(&cudaFree)> device_owner(device, cudaFree);

  const size_t copies = std::clamp<size_t>((size_t{4} << 30U) / bytes, 2, 4096);
  double best = 0;
  for (int run = 0; run < 3; ++run) {
    const absl::Time start = absl::Now();
    for (size_t i = 0; i < copies; ++i) {
      ABSL_RETURN_IF_ERROR(
          Check(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, nullptr)));
    }
    ABSL_RETURN_IF_ERROR(Check(cudaDeviceSynchronize()));
    best = std::max(
        best, static_cast<double>(copies * bytes) / absl::ToDoubleSeconds(absl::Now() - start));
  }
  return best;
}

#else

absl::Status GpuCopy(int /*gpu*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) {
  return absl::FailedPreconditionError("this program was built without CUDA");
}

absl::StatusOr<double> PinnedCopyRate(int gpu, size_t bytes) {
  return GpuCopy(gpu, nullptr, nullptr, bytes);
}

#endif

}  // namespace ketstream::bench
