#include "kernels/cuda/table_store.h"

#include "common/sizes.h"

namespace ketstream::kernels::cuda {

std::shared_ptr<TableStore::Entry> TableStore::Find(const std::shared_ptr<const void>& owner,
                                                    std::span<const std::byte> table) {
  if (table.empty() || table.size() > kMostInTable) return nullptr;
  const auto is_stale = [](const auto& each) { return each.second->owner.expired(); };
  const absl::MutexLock lock(mutex_);
  // A new table may lie where a destroyed owner's did.
  const auto known = of_table_.find(table.data());
  if (known != of_table_.end() && !is_stale(*known)) return known->second;

  std::erase_if(of_table_, is_stale);
  std::erase_if(at_offset_, is_stale);
  // The first gap that is large enough. A table takes at least 4 KiB, which bounds this search.
  const uint64_t bytes = RoundUp(table.size(), 4096);
  uint64_t gap = 0;
  for (const auto& [offset, entry] : at_offset_) {
    if (offset - gap >= bytes) break;
    gap = offset + entry->bytes;
  }
  if (gap + bytes > kBytes) return nullptr;
  return of_table_[table.data()] = at_offset_[gap] =
             std::make_shared<Entry>(owner, memory_.get() + gap, bytes);
}

}  // namespace ketstream::kernels::cuda
