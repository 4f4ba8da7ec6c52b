// Stands in for gpu.cc in a build without the CUDA toolkit.
#include "client/cpp/src/gpu.h"

namespace ketstream::client {

absl::StatusOr<std::shared_ptr<Gpu>> Gpu::Open(int /*ordinal*/) {
  return absl::FailedPreconditionError("this client was built without CUDA");
}

}  // namespace ketstream::client
