// Divides the memory of the machine or the container among the budgets that no flag has set, so
// that all of them together fit:
//
//   the process itself   its code, threads and sockets, and CUDA's own memory for each GPU
//   --host_memory        half of the whole, or 60% of what the process leaves if that is less
//   of the remainder:
//     --circuit_memory   an eighth, up to 256 MiB. Circuits that are arriving take a quarter more.
//     --compile_memory   a third, up to 1 GiB
//     --buffer_memory    two thirds of what is then left, since gRPC overshoots before it cuts
//     calls
#pragma once

#include "server/server.h"

namespace ketstream::server {

struct Machine {
  uint64_t memory = 0;
  int cores = 1;
  // Those that the server will open.
  int gpus = 0;
};

// Sets each of those four that is zero, and likewise the stream window, which goes by the buffers.
// Returns the memory that the process may then take, which is too much for a tiny machine or for
// large flags.
uint64_t ChooseMemoryDefaults(const Machine& machine, ServerOptions& options);

}  // namespace ketstream::server
