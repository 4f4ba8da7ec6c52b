// Counts how many of something are in use, up to a limit.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace ketstream::server {

// Thread-safe. It must outlive its shares.
class Quota {
 public:
  struct GiveBack {
    void operator()(Quota* quota) const { --quota->used_; }
  };
  using Share = std::unique_ptr<Quota, GiveBack>;

  explicit Quota(uint64_t limit) : limit_(limit) {}

  // Null if all are in use, and `extra` more.
  Share Take(uint64_t extra = 0) {
    for (uint64_t used = used_; used < limit_ + extra;) {
      if (used_.compare_exchange_weak(used, used + 1)) return Share(this);
    }
    return nullptr;
  }

 private:
  const uint64_t limit_;
  std::atomic<uint64_t> used_ = 0;
};

}  // namespace ketstream::server
