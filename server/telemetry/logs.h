// Where the server's log goes, and in what form.
#pragma once

namespace ketstream::server {

// Sends spdlog's messages to stderr, and gRPC's with them.
void StartLogging();

// From now on each message is one line of JSON, with its time, level and message.
void LogAsJson();

}  // namespace ketstream::server
