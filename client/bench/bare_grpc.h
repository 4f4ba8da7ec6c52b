// What gRPC alone can carry between two processes on this host: its synchronous API, with Cord
// payloads that nothing reads.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace ketstream::bench {

struct BareRates {
  double up = 0;                  // Bytes a second, in messages of 512 KiB.
  double down = 0;                // Bytes a second, in messages of 1 MiB.
  double round_trip_seconds = 0;  // The median, for empty messages.
};

// This program starts itself with this one argument and an address, to be the bare server.
inline constexpr std::string_view kBareServerArgument = "bare-server";

// Standard input is a socket. Writes the port to it, and serves until it ends.
int ServeBare(const std::string& address);

absl::StatusOr<BareRates> MeasureBare(bool unix_socket, int connections);

}  // namespace ketstream::bench
