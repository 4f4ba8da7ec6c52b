// Stands in for cuda_device.cc in a build without the CUDA toolkit.
#include "server/runtime/device.h"

namespace ketstream::server {

absl::StatusOr<int> CountGpus() {
  return absl::FailedPreconditionError("this server was built without CUDA");
}

absl::StatusOr<std::unique_ptr<Device>> OpenGpu(int /*ordinal*/) { return CountGpus().status(); }

}  // namespace ketstream::server
