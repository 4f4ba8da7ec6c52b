#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "absl/log/initialize.h"
#include "common/status_macros.h"
#include "server/flags.h"

namespace ketstream::server {
namespace {

absl::Status Run(int argc, char** argv) {
  // Blocked before any thread starts, so that only sigwait sees them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  KETSTREAM_LET(options, ParseFlags(argc, argv));
  std::atomic<bool> failed = false;
  options.fleet.on_fatal = [&failed](const absl::Status& status) {
    spdlog::critical("a GPU has failed: {}", status.message());
    failed = true;
    kill(getpid(), SIGTERM);
  };
  KETSTREAM_LET(server, Server::Start(std::move(options)));
  int signal = 0;
  sigwait(&signals, &signal);
  spdlog::info("shutting down");
  server.reset();
  return failed ? absl::InternalError("stopped because a GPU failed") : absl::OkStatus();
}

}  // namespace
}  // namespace ketstream::server

int main(int argc, char** argv) {
  absl::InitializeLog();
  spdlog::set_default_logger(spdlog::stderr_color_mt("ketstream"));
  const absl::Status status = ketstream::server::Run(argc, argv);
  if (!status.ok()) spdlog::error("{}", status.message());
  return status.ok() ? 0 : 1;
}
