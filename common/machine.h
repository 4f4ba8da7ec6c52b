// How much of the machine this process may use.
#pragma once

#include <cstdint>

namespace ketstream {

// Both heed the process's control groups and all above them, of version 1 or 2. So they are right
// in a container, a systemd unit and a Slurm job.

// The cores that it may run on, or its CPU quota if that is less.
int UsableCores();

uint64_t UsableMemory();

}  // namespace ketstream
