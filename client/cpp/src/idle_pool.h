// Calls that are kept between uses.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/cpp/src/link.h"

namespace ketstream::client {

// Calls with the same key can stand in for each other.
struct LinkKey {
  static constexpr int kDoorbell = -1;

  // One of these is empty.
  std::string workspace_id;
  std::string device;
  int connection = 0;
  // Whether it is a Gram call, and not an Encode call.
  bool gram = false;

  auto operator<=>(const LinkKey&) const = default;
};

// No call is destroyed under the lock, since that may wait. Thread-safe.
class IdlePool {
 public:
  // Null if there is none that is up.
  std::shared_ptr<Link> Take(const LinkKey& key) {
    while (true) {
      absl::ReleasableMutexLock lock(mutex_);
      const auto found = idle_.find(key);
      if (found == idle_.end() || found->second.empty()) return nullptr;
      std::shared_ptr<Link> kept = std::move(found->second.back());
      found->second.pop_back();
      lock.Release();
      if (kept->IsUp()) return kept;
    }
  }

  void Give(const LinkKey& key, const std::shared_ptr<Link>& kept) {
    // A thread that finds none idle opens another.
    constexpr size_t kMaxIdle = 32;
    const absl::MutexLock lock(mutex_);
    if (auto& idle = idle_[key]; idle.size() < kMaxIdle) idle.push_back(kept);
  }

  // Whether an idle call shows that the workspace's server is still there.
  bool Reaches(const std::string& workspace_id) {
    return std::ranges::any_of(std::array{LinkKey::kDoorbell, 0}, [&](int connection) {
      const LinkKey key = {.workspace_id = workspace_id, .connection = connection};
      const std::shared_ptr<Link> kept = Take(key);
      if (kept != nullptr) Give(key, kept);
      return kept != nullptr;
    });
  }

  // Closes those of one workspace or, for an empty id, those that have none.
  void Clear(const std::string& workspace_id) {
    Calls closing;
    const absl::MutexLock lock(mutex_);
    for (auto each = idle_.begin(); each != idle_.end();) {
      const auto here = each++;
      if (here->first.workspace_id == workspace_id) closing.insert(idle_.extract(here));
    }
  }

 private:
  using Calls = std::map<LinkKey, std::vector<std::shared_ptr<Link>>>;

  absl::Mutex mutex_;
  Calls idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace ketstream::client
