// Where the server's log goes, and in what form.
#pragma once

namespace ketstream::server {

// Sends spdlog's messages to stderr, and gRPC's with them. A thread of its own writes them, so no
// state of that file holds the server up. If it falls 1,024 lines behind, the oldest are dropped.
void StartLogging();

// Waits until what has been logged is written, and returns false after half a second.
bool FlushLog();

// From now on each message is one line of JSON, with its time, level and message.
void LogAsJson();

}  // namespace ketstream::server
