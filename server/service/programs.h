// Finds the program that a batch's header names, in the runtime's cache.
#pragma once

#include "server/runtime/runtime.h"
#include "server/service/definitions.h"

namespace ketstream::server {

// Compiles a built-in encoding if need be. A circuit has been defined by now.
ProgramCache::Result ProgramOf(const v1::Batch& header, const Definitions& definitions,
                               ProgramCache& cache);

// An order for one of Definitions' texts. The caller sets `wanted` and `done`.
ProgramCache::Order OrderFor(ProgramCache::Text text);

}  // namespace ketstream::server
