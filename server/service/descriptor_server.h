// Hands out regions' file descriptors over Unix sockets, each against a one-time token.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/descriptors.h"

namespace ketstream::server {

// 128 bits from the system's generator, in hexadecimal.
std::string NewSecret();

class DescriptorServer {
 public:
  // Listens on `paths`. With `abstract` it also listens on an abstract socket, which reaches the
  // same processes as loopback. Fails if a live server has one of the paths.
  static absl::StatusOr<std::unique_ptr<DescriptorServer>> Create(
      const std::vector<std::string>& paths, bool abstract);
  ~DescriptorServer();

  // Without the "@".
  const std::string& abstract_name() const { return abstract_name_; }

  // Keeps `descriptor` until the returned token is redeemed, or its owner's are withdrawn.
  std::string Offer(Descriptor descriptor, const void* owner);
  void Withdraw(const void* owner);
  void WithdrawToken(std::string_view token);

 private:
  struct Offered {
    Descriptor descriptor;
    const void* owner;
  };

  DescriptorServer() = default;

  void Serve();
  void Answer(const Descriptor& connection);

  std::string abstract_name_ = "ketstream-" + NewSecret();
  std::vector<std::string> paths_;
  std::vector<Descriptor> listeners_;
  Descriptor stop_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Offered> offers_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace ketstream::server
