// Turns batches' headers into plans, and compiles each encoding only once.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "kernels/encodings.h"
#include "server/service/definitions.h"

namespace ketstream::server {

// Thread-safe.
class Programs {
 public:
  explicit Programs(const kernels::PlanLimits& limits) : limits_(limits) {}

  absl::StatusOr<kernels::Plan> PlanOf(const v1::Batch& header, const Definitions& definitions);

 private:
  absl::StatusOr<std::shared_ptr<const kernels::Program>> Find(const v1::Batch& header);

  const kernels::PlanLimits limits_;
  absl::Mutex mutex_;
  // By the serialized encoding, the purpose and any columns that count.
  absl::flat_hash_map<std::string, std::shared_ptr<const kernels::Program>> known_
      ABSL_GUARDED_BY(mutex_);
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace ketstream::server
