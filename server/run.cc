#include "server/run.h"

#include <malloc.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <semaphore>

#include "common/machine.h"
#include "common/status_macros.h"
#include "server/flags.h"
#include "server/telemetry/logs.h"

namespace ketstream::server {
namespace {

// By default malloc returns gRPC's read buffers to the system and faults them in again for each
// message, which costs a quarter of the wire's speed. It also has eight arenas for each core, of
// which each may keep that much at its top.
void TuneHeap() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread that allocates has started.
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_ARENA_MAX, UsableCores());
  // NOLINTEND(concurrency-mt-unsafe)
}

// Meanwhile it returns the heap's free pages to the system, which malloc never does for those that
// lie below one in use. jemalloc would, but conda-forge's build crashes when cuBLAS is loaded.
void AwaitSignal(const sigset_t& signals, absl::Duration keep_idle) {
  const timespec period =
      absl::ToTimespec(std::clamp(keep_idle, absl::Seconds(1), absl::Hours(1e6)));
  while (sigtimedwait(&signals, nullptr, &period) < 0) malloc_trim(0);
}

absl::Status Serve(int argc, char** argv, const Hardware& hardware) {
  // Blocked before any thread starts, so that only AwaitSignal sees them.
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

  KETSTREAM_LET(options, ParseFlags(argc, argv));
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
  KETSTREAM_LET(server, Server::Start(std::move(options)));
  AwaitSignal(signals, keep_idle);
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
