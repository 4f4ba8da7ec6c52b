// File descriptors, mappings, and the Unix socket over which regions are handed to clients.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace ketstream {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Maps a file for reading and writing, with every page present. The last owner unmaps it.
absl::StatusOr<std::shared_ptr<std::byte>> MapShared(const Descriptor& file, uint64_t bytes);

inline bool IsUnixAddress(std::string_view grpc_address) {
  return grpc_address.starts_with("unix:") || grpc_address.starts_with("unix-abstract:");
}

// The socket's path in a gRPC address such as "unix:/run/a.sock", or empty for any other kind.
std::string UnixPathOf(std::string_view grpc_address);

// The descriptor socket that stands beside a gRPC socket.
inline std::string DescriptorSocketBeside(const std::string& grpc_path) {
  return grpc_path + ".fd";
}

// Sockets of type SOCK_SEQPACKET. A name is a path, or "@" and a name in the abstract namespace.
// The listener doesn't block, and a connection's calls give up after some seconds.
absl::StatusOr<Descriptor> ListenOn(const std::string& name);
absl::StatusOr<Descriptor> ConnectTo(const std::string& name);

// Fails unless the path can be taken: it is free, or a socket of a program that has gone.
absl::Status CheckUnused(const std::string& path);

// One packet of one byte, with the descriptor attached.
absl::Status SendDescriptor(const Descriptor& socket, const Descriptor& sent);
absl::StatusOr<Descriptor> ReceiveDescriptor(const Descriptor& socket);

}  // namespace ketstream
