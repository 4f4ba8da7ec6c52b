// The server's flags. Each can also be set from the environment, as KETSTREAM_ and its name in
// upper case. The command line wins.
#pragma once

#include "absl/status/statusor.h"
#include "server/server.h"

namespace ketstream::server {

// Also sets the log level. Exits after --help or --version, or if a flag can't be parsed.
absl::StatusOr<ServerOptions> ParseFlags(int argc, char** argv);

}  // namespace ketstream::server
