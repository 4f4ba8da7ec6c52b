#include "client/cpp/src/heap.h"

#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>

namespace ketstream::client {
namespace {

constexpr size_t kMinSpareBlock = size_t{64} << 10U;
constexpr size_t kMaxSpareBytes = size_t{256} << 20U;

// A system that overcommits would grant more, and kill the process as it is filled.
size_t MostBytes() {
  struct sysinfo machine = {};
  return sysinfo(&machine) == 0 ? (machine.totalram + machine.totalswap) * machine.mem_unit
                                : SIZE_MAX;
}

}  // namespace

Heap::~Heap() {
  for (const auto& [bytes, block] : spare_) std::free(block);
}

std::byte* Heap::Take(size_t bytes) {
  {
    const absl::MutexLock lock(mutex_);
    if (const auto spare = spare_.extract(bytes)) {
      spare_bytes_ -= bytes;
      return spare.mapped();
    }
  }
  if (bytes > kMaxSpareBytes && bytes > MostBytes()) return nullptr;
  return static_cast<std::byte*>(std::malloc(std::max<size_t>(bytes, 1)));
}

void Heap::Give(std::byte* block, size_t bytes) {
  if (bytes < kMinSpareBlock || bytes > kMaxSpareBytes) return std::free(block);
  const absl::MutexLock lock(mutex_);
  while (spare_bytes_ + bytes > kMaxSpareBytes) {
    const auto evicted = spare_.extract(spare_.begin());
    spare_bytes_ -= evicted.key();
    std::free(evicted.mapped());
  }
  spare_.emplace(bytes, block);
  spare_bytes_ += bytes;
}

}  // namespace ketstream::client
