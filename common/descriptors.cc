#include "common/descriptors.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace ketstream {
namespace {

// Makes a socket, and calls `attach`, which is bind or connect, with the name's address.
absl::StatusOr<Descriptor> Open(const std::string& name, int flags, decltype(&connect) attach) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (name.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(absl::StrCat("the socket path ", name, " is too long"));
  }
  name.copy(address.sun_path, name.size());
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  Descriptor socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0));
  if (!socket.valid()) return absl::ErrnoToStatus(errno, "socket");
  const timeval patience = {.tv_sec = 10};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (setsockopt(socket.get(), SOL_SOCKET, option, &patience, sizeof(patience)) != 0) {
      return absl::ErrnoToStatus(errno, "setsockopt");
    }
  }
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), length) != 0) {
    return absl::ErrnoToStatus(errno, name);
  }
  return socket;
}

struct Packet {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr message = {.msg_iov = &data,
                    .msg_iovlen = 1,
                    .msg_control = control.data(),
                    .msg_controllen = control.size()};
};

}  // namespace

Descriptor::~Descriptor() {
  if (valid()) close(fd_);
}

absl::StatusOr<std::shared_ptr<std::byte>> MapShared(const Descriptor& file, uint64_t bytes) {
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  if (data == MAP_FAILED) return absl::ErrnoToStatus(errno, "mmap");
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(data),
                                    [bytes](std::byte* start) { munmap(start, bytes); });
}

std::string UnixPathOf(std::string_view grpc_address) {
  if (!absl::ConsumePrefix(&grpc_address, "unix:")) return "";
  return std::string(absl::StripPrefix(grpc_address, "//"));
}

absl::StatusOr<Descriptor> ListenOn(const std::string& name) {
  ABSL_ASSIGN_OR_RETURN(auto socket, Open(name, SOCK_NONBLOCK, bind));
  if (listen(socket.get(), SOMAXCONN) != 0) return absl::ErrnoToStatus(errno, name);
  return socket;
}

absl::StatusOr<Descriptor> ConnectTo(const std::string& name) { return Open(name, 0, connect); }

absl::Status CheckUnused(const std::string& path) {
  struct stat file = {};
  if (stat(path.c_str(), &file) != 0) return absl::OkStatus();
  if (!S_ISSOCK(file.st_mode))
    return absl::FailedPreconditionError(path + " exists, and is no socket");
  // A live socket accepts the connection, or objects to its type. Only a dead one refuses it.
  const auto be_refused = [](int socket, const sockaddr* address, socklen_t length) {
    errno = 0;
    return connect(socket, address, length) != 0 && errno == ECONNREFUSED ? 0 : -1;
  };
  const absl::StatusOr<Descriptor> probe = Open(path, SOCK_NONBLOCK, be_refused);
  if (probe.ok() || absl::IsPermissionDenied(probe.status())) return probe.status();
  return absl::FailedPreconditionError("another server is listening on " + path);
}

absl::Status SendDescriptor(const Descriptor& socket, const Descriptor& sent) {
  Packet packet;
  cmsghdr* header = CMSG_FIRSTHDR(&packet.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int fd = sent.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  if (sendmsg(socket.get(), &packet.message, MSG_NOSIGNAL) != 1) {
    return absl::ErrnoToStatus(errno, "sendmsg");
  }
  return absl::OkStatus();
}

absl::StatusOr<Descriptor> ReceiveDescriptor(const Descriptor& socket) {
  Packet packet;
  if (TEMP_FAILURE_RETRY(recvmsg(socket.get(), &packet.message, MSG_CMSG_CLOEXEC)) < 0) {
    return absl::ErrnoToStatus(errno, "recvmsg");
  }
  const cmsghdr* header = CMSG_FIRSTHDR(&packet.message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) {
    return absl::PermissionDeniedError("the server sent no descriptor for the token");
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
  return Descriptor(fd);
}

}  // namespace ketstream
