#include "client/cpp/src/fork.h"

#include <pthread.h>
#include <sys/mman.h>

#include <mutex>
#include <unordered_set>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/log/log.h"

namespace ketstream::client {
namespace {

struct Registry {
  // Not Abseil's, which a child can't unlock if another thread was waiting for it.
  std::mutex mutex;
  std::unordered_set<Storage*> handed_out;
  // A child never ends its parent's workspaces, whose threads it lacks.
  std::vector<std::shared_ptr<Workspace>> inherited;
};

Registry& TheRegistry() {
  static absl::NoDestructor<Registry> registry;
  return *registry;
}

bool Remap(const Slot& slot, int flags) {
  return mmap(slot.data, slot.bytes, PROT_READ | PROT_WRITE, MAP_FIXED | flags, slot.file,
              static_cast<off_t>(slot.offset)) != MAP_FAILED;
}

void BeforeFork() {
  TheRegistry().mutex.lock();
  for (Storage* storage : TheRegistry().handed_out) {
    // A second private mapping would drop the changes that were made since the first.
    if (storage->is_private.exchange(true)) continue;
    storage->abandoned = true;
    if (Remap(storage->slot, MAP_PRIVATE | MAP_NORESERVE)) continue;
    // The failure may have left nothing mapped.
    const bool restored = Remap(storage->slot, MAP_SHARED);
    LOG(WARNING) << "no memory for a private mapping: an array is "
                 << (restored ? "shared with the forked child" : "lost");
  }
}

void InParent() { TheRegistry().mutex.unlock(); }

void InChild() {
  Registry& registry = TheRegistry();
  for (Storage* storage : registry.handed_out) {
    storage->inherited = true;
    if (registry.inherited.empty() || registry.inherited.back() != storage->workspace)
      registry.inherited.push_back(storage->workspace);
  }
  registry.mutex.unlock();
}

}  // namespace

void HandOut(const Array& array) {
  Storage* storage = Storage::Of(array);
  if (storage == nullptr || storage->workspace == nullptr || storage->on_gpu) return;
  [[maybe_unused]] static const int kRegistered = pthread_atfork(BeforeFork, InParent, InChild);
  const std::scoped_lock lock(TheRegistry().mutex);
  TheRegistry().handed_out.insert(storage);
  storage->handed_out = true;
}

void TakeBack(Storage& storage) {
  const std::scoped_lock lock(TheRegistry().mutex);
  TheRegistry().handed_out.erase(&storage);
}

}  // namespace ketstream::client
