// Tells a server that turns connections away for lack of room from one whose TLS differs.
//
// gRPC reports both as "Socket closed". A server whose buffers are full closes a connection before
// the client has said anything, where a TLS server waits for the client's first message.
#pragma once

#include <string>

namespace ketstream::client {

// `details` is gRPC's message for a failed call. It names the address that gRPC reached. This may
// connect to that address, and wait for half a second.
bool TurnsConnectionsAway(const std::string& details, bool has_tls);

}  // namespace ketstream::client
