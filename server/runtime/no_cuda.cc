// Stands in for cuda_device.cc in a build without the CUDA toolkit.
#include "server/runtime/device.h"

namespace ketstream::server {

absl::StatusOr<int> CountGpus() {
  return absl::FailedPreconditionError("this server was built without CUDA");
}

absl::StatusOr<DeviceInfo> DescribeGpu(int /*ordinal*/) { return CountGpus().status(); }

absl::StatusOr<std::unique_ptr<Device>> OpenGpuWith(int /*ordinal*/, int /*copy_threads*/) {
  return CountGpus().status();
}

std::optional<absl::Status> CheckDriver() { return std::nullopt; }

absl::StatusOr<int> GpuOf(void* /*stream*/) { return CountGpus(); }

}  // namespace ketstream::server
