#include "server/service/descriptor_server.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <deque>
#include <filesystem>

#include "absl/log/check.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"

namespace ketstream::server {
namespace {

// Beyond this many connections that have sent nothing, the oldest is closed.
constexpr size_t kMaxConnections = 256;

void Remove(const std::string& path) {
  if (unlink(path.c_str()) != 0) spdlog::warn("{}", absl::ErrnoToStatus(errno, path).message());
}

}  // namespace

std::string NewSecret() {
  std::array<char, 16> bytes = {};
  PCHECK(getentropy(bytes.data(), bytes.size()) == 0);
  return absl::BytesToHexString({bytes.data(), bytes.size()});
}

absl::StatusOr<std::unique_ptr<DescriptorServer>> DescriptorServer::Create(
    const std::vector<std::string>& paths, bool abstract) {
  auto server = absl::WrapUnique(new DescriptorServer());
  if (abstract) {
    ABSL_ASSIGN_OR_RETURN(auto listener, ListenOn("@" + server->abstract_name_));
    server->listeners_.push_back(std::move(listener));
  }
  for (const std::string& path : paths) {
    ABSL_RETURN_IF_ERROR(CheckUnused(path));
    std::error_code missing;
    if (std::filesystem::is_socket(path, missing)) Remove(path);
    ABSL_ASSIGN_OR_RETURN(auto listener, ListenOn(path));
    server->listeners_.push_back(std::move(listener));
    server->paths_.push_back(path);
  }
  server->stop_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  if (!server->stop_.valid()) return absl::ErrnoToStatus(errno, "eventfd");
  server->thread_ = std::jthread(&DescriptorServer::Serve, server.get());
  return server;
}

DescriptorServer::~DescriptorServer() {
  if (stop_.valid()) PCHECK(eventfd_write(stop_.get(), 1) == 0);
  for (const std::string& path : paths_) Remove(path);
}

std::string DescriptorServer::Offer(Descriptor descriptor, const void* owner) {
  std::string token = NewSecret();
  const absl::MutexLock lock(mutex_);
  offers_.emplace(token, Offered{std::move(descriptor), owner});
  return token;
}

void DescriptorServer::Withdraw(const void* owner) {
  const absl::MutexLock lock(mutex_);
  absl::erase_if(offers_, [&](const auto& offer) { return offer.second.owner == owner; });
}

void DescriptorServer::WithdrawToken(std::string_view token) {
  const absl::MutexLock lock(mutex_);
  offers_.erase(token);
}

void DescriptorServer::Serve() {
  std::deque<Descriptor> connections;
  while (true) {
    std::vector<pollfd> polled;
    const auto watch = [&](const Descriptor& each) { polled.push_back({each.get(), POLLIN, 0}); };
    std::ranges::for_each(connections, watch);
    std::ranges::for_each(listeners_, watch);
    watch(stop_);
    PCHECK(TEMP_FAILURE_RETRY(poll(polled.data(), polled.size(), -1)) >= 0);
    if (polled.back().revents != 0) return;

    auto event = polled.begin();
    for (Descriptor& connection : connections) {
      if ((event++)->revents != 0) Answer(std::exchange(connection, {}));
    }
    std::erase_if(connections, [](const Descriptor& each) { return !each.valid(); });
    for (const Descriptor& listener : listeners_) {
      if ((event++)->revents == 0) continue;
      Descriptor accepted(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (accepted.valid()) connections.push_back(std::move(accepted));
      if (connections.size() > kMaxConnections) connections.pop_front();
    }
  }
}

void DescriptorServer::Answer(const Descriptor& connection) {
  std::array<char, 64> token = {};
  const ssize_t length = recv(connection.get(), token.data(), token.size(), 0);
  if (length <= 0) return;
  absl::ReleasableMutexLock lock(mutex_);
  const auto offer = offers_.extract(std::string_view(token.data(), length));
  lock.Release();
  if (offer.empty()) return;
  if (const absl::Status status = SendDescriptor(connection, offer.mapped().descriptor);
      !status.ok()) {
    spdlog::debug("a client didn't take its descriptor: {}", status.message());
  }
}

}  // namespace ketstream::server
