#include "tests/support/server_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/log/check.h"
#include "absl/time/clock.h"

namespace ketstream::testing {

ServerProcess::ServerProcess(std::vector<std::string> flags) {
  std::string folder = "/tmp/ketstream-XXXXXX";
  PCHECK(mkdtemp(folder.data()) != nullptr);
  folder_ = folder;
  const std::filesystem::path log = folder_ / "log";
  const char* given = std::getenv("KETSTREAM_BIN");  // NOLINT(concurrency-mt-unsafe): none sets it.
  const auto program =
      (given != nullptr ? given : std::filesystem::read_symlink("/proc/self/exe").parent_path()) /
      "ketstream-server";
  flags.insert(flags.begin(),
               {program, "--listen=127.0.0.1:0," + unix_socket(), "--metrics_listen="});
  std::vector<char*> arguments(flags.size() + 1);
  for (size_t i = 0; i < flags.size(); ++i) arguments[i] = flags[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  CHECK_EQ(posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ), 0);
  posix_spawn_file_actions_destroy(&actions);

  constexpr std::string_view kReady = "listening on ";
  while (tcp_.empty()) {
    absl::SleepFor(absl::Milliseconds(5));
    const std::string text = (std::ostringstream() << std::ifstream(log).rdbuf()).str();
    CHECK_EQ(waitpid(pid_, nullptr, WNOHANG), 0) << text;
    const size_t start = text.find(kReady);
    if (start == std::string::npos) continue;
    tcp_ = text.substr(start + kReady.size(), text.find(',', start) - start - kReady.size());
  }
}

ServerProcess::~ServerProcess() {
  Kill();
  std::filesystem::remove_all(folder_);
}

ServerProcess::Footprint ServerProcess::footprint() const {
  const std::filesystem::path folder = "/proc/" + std::to_string(pid_);
  int64_t pages = 0;
  std::ifstream(folder / "statm") >> pages >> pages;
  const auto entries = [&](const char* name) {
    return std::distance(std::filesystem::directory_iterator(folder / name), {});
  };
  return {pages * getpagesize(), entries("fd"), entries("task")};
}

void ServerProcess::Signal(int signal) const { PCHECK(kill(pid_, signal) == 0); }

void ServerProcess::Pause() const {
  Signal(SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void ServerProcess::Kill() {
  if (pid_ == 0) return;
  Signal(SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

}  // namespace ketstream::testing
