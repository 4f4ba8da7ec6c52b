// The making of work: what one kind of call does with its batches.
#pragma once

#include <memory>

#include "server/engine/array.h"
#include "server/engine/fleet.h"
#include "server/service/batch.h"
#include "server/service/programs.h"
#include "server/service/workspace.h"

namespace ketstream::server {

// Where a stream's batches run. `workspace` may be null.
struct Route {
  Fleet::Hold engine;
  std::shared_ptr<Workspace> workspace;
};

// An array's size, and what its offset must be a multiple of. On a GPU, an input's always is of 16.
struct Extent {
  uint64_t bytes;
  uint64_t alignment = kPlaceAlignment;
};

// Finds those of a header's two arrays that it gives a place.
absl::StatusOr<Places> PlacesOf(const Route& route, const v1::Batch& header, Extent input,
                                Extent output);

// There is one for each stream, and it holds what that stream's batches share.
class Operation {
 public:
  virtual ~Operation() = default;

  // Checks a header, and finds its places. Any earlier reference batch has been answered by now.
  virtual std::shared_ptr<Batch> MakeBatch(const v1::Batch& header,
                                           const Definitions& definitions) = 0;
};

std::unique_ptr<Operation> StatesOperation(Route route, Programs& programs);
std::unique_ptr<Operation> GramOperation(Route route, Programs& programs);

}  // namespace ketstream::server
