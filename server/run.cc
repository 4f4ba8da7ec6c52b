#include "server/run.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <semaphore>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "common/machine.h"
#include "server/flags.h"
#include "server/telemetry/logs.h"

namespace ketstream::server {
namespace {

// By default malloc returns gRPC's read buffers to the system and faults them in again for each
// message, which costs a quarter of the wire's speed. It also has eight arenas for each core, of
// which each may keep that much at its top, so a small container gets few whatever its cores.
void TuneHeap() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread that allocates has started.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_ARENA_MAX, std::min(UsableCores(), static_cast<int>(UsableMemory() >> 29U) + 1));
  // NOLINTEND(concurrency-mt-unsafe)
}

// Returns on a signal, or once `parent` has ended. The kernel's own signal for that would come as
// soon as the thread that started the server ends, so it is polled.
//
// Meanwhile it returns the heap's free pages to the system, which malloc never does for those that
// lie below one in use. jemalloc would, but conda-forge's build crashes when cuBLAS is loaded.
void AwaitEnd(const sigset_t& signals, int parent, absl::Duration keep_idle) {
  const absl::Duration trim_every = std::clamp(keep_idle, absl::Seconds(1), absl::Hours(1e6));
  const timespec period = absl::ToTimespec(parent == 0 ? trim_every : absl::Milliseconds(100));
  absl::Time trimmed = absl::Now();
  while ((parent == 0 || getppid() == parent) && sigtimedwait(&signals, nullptr, &period) < 0) {
    if (absl::Now() - trimmed < trim_every / 2) continue;
    malloc_trim(0);
    trimmed = absl::Now();
  }
}

// A parent that was killed has had no chance to do this.
void RemoveSocketFolders(const std::vector<std::string>& addresses) {
  for (const std::string& address : addresses) {
    const std::filesystem::path socket = UnixPathOf(address);
    if (socket.empty()) continue;
    std::error_code error;
    std::filesystem::remove(socket, error);
    if (!error) std::filesystem::remove(socket.parent_path(), error);
    if (error) spdlog::warn("can't remove the folder of {}: {}", Quoted(address), error.message());
  }
}

absl::Status Serve(int argc, char** argv, const Hardware& hardware) {
  // Blocked before any thread starts, so that only AwaitEnd sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // OpenBLAS starts threads as it is loaded, before this. They pass the signals on.
  static const pthread_t kMainThread = pthread_self();
  struct sigaction forward = {};
  forward.sa_handler = [](int number) { pthread_kill(kMainThread, number); };
  sigaction(SIGINT, &forward, nullptr);
  sigaction(SIGTERM, &forward, nullptr);

  ABSL_ASSIGN_OR_RETURN(auto options, ParseFlags(argc, argv));
  // Each connection and each doorbell takes a descriptor, and the usual soft limit is only 1,024.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) != 0) spdlog::warn("can't raise the limit on descriptors");
  }
  options.fleet.hardware = hardware;
  std::atomic<bool> failed = false;
  options.fleet.on_fatal = [&failed](const absl::Status& status) {
    spdlog::critical("a GPU has failed: {}", status.message());
    failed = true;
    kill(getpid(), SIGTERM);
  };
  const absl::Duration patience =
      std::min(options.shutdown_grace + absl::Seconds(3), absl::Hours(1e6));
  const absl::Duration keep_idle = options.fleet.keep_idle_memory;
  const int parent = options.parent;
  const std::vector<std::string> addresses = options.listen;
  ABSL_ASSIGN_OR_RETURN(auto server, Server::Start(std::move(options)));
  AwaitEnd(signals, parent, keep_idle);
  spdlog::info("shutting down");
  // Pinning gigabytes, or a driver that hangs, can't be interrupted.
  std::binary_semaphore stopped(0);
  const std::jthread watchdog([&] {
    if (stopped.try_acquire_for(absl::ToChronoMilliseconds(patience))) return;
    spdlog::warn("exiting without waiting for an engine that doesn't stop");
    FlushLog();
    _exit(failed ? 1 : 0);
  });
  server.reset();
  if (parent != 0) RemoveSocketFolders(addresses);
  stopped.release();
  return failed ? absl::InternalError("stopped because a GPU failed") : absl::OkStatus();
}

}  // namespace

int Run(int argc, char** argv, const Hardware& hardware) {
  TuneHeap();
  StartLogging();
  const absl::Status status = Serve(argc, argv, hardware);
  if (!status.ok()) spdlog::error("{}", status.message());
  const int code = status.ok() ? 0 : 1;
  // A normal exit could wait for stderr's lock.
  if (!FlushLog()) _exit(code);
  return code;
}

}  // namespace ketstream::server
