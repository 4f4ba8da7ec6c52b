// Clean-up that may wait for the GPU, which no destructor of the caller's should do.
#pragma once

#include <functional>

namespace ketstream::client {

// Runs `task` on a new thread, which the program's exit waits a few seconds for. Once the program
// is exiting, it runs `task` at once instead.
void RunInBackground(std::function<void()> task);

}  // namespace ketstream::client
