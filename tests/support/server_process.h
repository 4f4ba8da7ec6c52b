// The real server, in a process of its own, on loopback and a Unix socket.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace ketstream::testing {

class ServerProcess {
 public:
  // Runs the ketstream-server in $KETSTREAM_BIN, or else beside this program. Aborts if it
  // doesn't start.
  explicit ServerProcess(std::vector<std::string> flags);
  ~ServerProcess();

  const std::string& tcp() const { return tcp_; }
  std::string unix_socket() const { return "unix:" + (folder_ / "grpc.sock").string(); }

  struct Footprint {
    int64_t resident_bytes = 0;
    int64_t descriptors = 0;
    int64_t threads = 0;
  };
  Footprint footprint() const;

  void Signal(int signal) const;
  // Returns once the server has stopped. SIGCONT resumes it.
  void Pause() const;
  // Kills the server, and waits until it is gone.
  void Kill();

 private:
  std::filesystem::path folder_;
  pid_t pid_ = 0;
  std::string tcp_;
};

}  // namespace ketstream::testing
