// Waits for a network link that has dropped, which unlike a server that has gone gives no answer.
//
// A host refuses connections at once when its server has gone, and ClientOptions::retries then
// applies. While the link is down nothing is sent but requests for the description, so no batch
// uses up a retry.
#pragma once

#include "client/cpp/src/endpoint.h"

namespace ketstream::client {

// Returns by `deadline`. False if there is none, and the link has stayed down for two minutes.
bool AwaitLink(const Endpoint& endpoint, absl::Time deadline);

}  // namespace ketstream::client
