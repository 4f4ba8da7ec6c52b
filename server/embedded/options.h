// The flags that apply inside a caller's process. They come from the environment, under the names
// that a server reads.
#pragma once

#include "server/runtime/fleet.h"
#include "server/runtime/program_cache.h"

namespace ketstream::embedded {

struct Options {
  server::FleetOptions fleet;
  server::ProgramCache::Limits programs;
};

absl::StatusOr<Options> ReadOptions();

}  // namespace ketstream::embedded
