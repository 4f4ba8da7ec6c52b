// Turns a stream's headers into batches: it makes a request of each, and has the runtime prepare
// it.
#pragma once

#include "server/runtime/runtime.h"
#include "server/service/admission.h"
#include "server/service/batch.h"
#include "server/service/definitions.h"
#include "server/service/workspace.h"

namespace ketstream::server {

// Where a stream's batches run. `workspace` may be null.
struct Route {
  Fleet::Hold engine;
  std::shared_ptr<Workspace> workspace;
};

// There is one for each stream.
class BatchMaker {
 public:
  // `caller` outlives it.
  BatchMaker(const Caller& caller, Route route, Runtime& runtime)
      : caller_(caller), route_(std::move(route)), runtime_(runtime) {}

  // Any earlier reference batch has been answered by now.
  std::shared_ptr<Batch> Make(const v1::Batch& header, const Definitions& definitions);

 private:
  absl::StatusOr<std::shared_ptr<Work>> WorkOf(const v1::Batch& header,
                                               const Definitions& definitions) const;
  absl::Status CheckRole(const v1::Batch& header) const;
  absl::Status CheckReference() const;
  absl::StatusOr<Places> PlacesOf(const v1::Batch& header, const kernels::Task& task) const;

  const Caller& caller_;
  const Route route_;
  Runtime& runtime_;
  // A Gram stream's latest reference batch.
  std::shared_ptr<const Batch> reference_;
};

}  // namespace ketstream::server
