// Stands in for cuda_device.cc in a build without the CUDA toolkit.
#include <dlfcn.h>

#include "server/runtime/device.h"

namespace ketstream::server {

absl::StatusOr<int> CountGpus() {
  return absl::FailedPreconditionError(
      "this copy of Ketstream was built without CUDA. Build it again on a machine with a GPU, or "
      "with KETSTREAM_CUDA_ARCHITECTURES=all");
}

absl::StatusOr<DeviceInfo> DescribeGpu(int /*ordinal*/) { return CountGpus().status(); }

absl::StatusOr<std::unique_ptr<Device>> OpenGpuWith(int /*ordinal*/, int /*copy_threads*/) {
  return CountGpus().status();
}

std::optional<absl::Status> CheckDriver() {
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) return std::nullopt;
  return CountGpus().status();
}

absl::StatusOr<int> GpuOf(void* /*stream*/) { return CountGpus(); }

}  // namespace ketstream::server
