// The server's life as a process, from its flags to its exit status.
#pragma once

#include "server/runtime/fleet.h"

namespace ketstream::server {

int Run(int argc, char** argv, const Hardware& hardware = {});

}  // namespace ketstream::server
