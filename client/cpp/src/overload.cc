#include "client/cpp/src/overload.h"

#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <regex>

#include "common/descriptors.h"

namespace ketstream::client {

bool TurnsConnectionsAway(const std::string& details, bool has_tls) {
  const std::regex closed_at_once(
      R"(last error.*?(?:unix:|ipv[46]:(?:\[|%5B)?([\w.:]+?)(?:\]|%5D)?:(\d+)\b:? ))"
      R"(.*(?:Socket closed|Connection reset|Broken pipe))");
  std::smatch found;
  if (!std::regex_search(details, found, closed_at_once)) return false;
  if (!found[1].matched) return true;  // A Unix socket never has TLS.

  const addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(found.str(1).c_str(), found.str(2).c_str(), &hints, &first) != 0) return false;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(first, freeaddrinfo);
  const Descriptor probe(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval patience = {.tv_usec = 500'000};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    if (setsockopt(probe.get(), SOL_SOCKET, option, &patience, sizeof(patience)) != 0) return false;
  }
  if (connect(probe.get(), address->ai_addr, address->ai_addrlen) != 0) return errno == ECONNRESET;
  char byte = 0;
  const ssize_t received = recv(probe.get(), &byte, 1, 0);
  if (received < 0) return errno == ECONNRESET;
  // A server without TLS speaks first, if it has room again by now.
  return received == 0 || !has_tls;
}

}  // namespace ketstream::client
