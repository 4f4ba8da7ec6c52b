// What owns an Array's memory.
#pragma once

#include "client/cpp/src/heap.h"
#include "client/cpp/src/workspace.h"
#include "ketstream/array.h"

namespace ketstream::client {

struct Layout {
  size_t rows = 0;
  size_t columns = 0;
  DataType type = DataType::kComplex128;

  // Fails if the size is beyond any machine's memory.
  absl::StatusOr<size_t> Bytes() const;
};

// Either heap memory or a workspace's slot.
struct Storage {
  static absl::StatusOr<Array> OnHeap(const std::shared_ptr<Heap>& heap, const Layout& layout);
  static absl::StatusOr<Array> InWorkspace(const std::shared_ptr<Workspace>& workspace,
                                           const Layout& layout, bool on_gpu, absl::Time deadline);
  // Some consecutive rows of an array, which share its storage.
  static Array Slice(const Array& array, size_t first, size_t count);

  // Null for an empty Array.
  static Storage* Of(const Array& array) { return array.storage_.get(); }

  ~Storage();

  // One of these two is set.
  std::shared_ptr<Heap> heap;
  std::shared_ptr<Workspace> workspace;
  bool on_gpu = false;
  Slot slot;
  // Set if another process may still use the slot. Only its region's release then frees it.
  std::atomic<bool> abandoned = false;
  // These three are fork.h's: whether the caller has it, whether its changes are hidden from the
  // server, and whether this process is a child of the one that owns the slot.
  bool handed_out = false;
  std::atomic<bool> is_private = false;
  bool inherited = false;

 private:
  static Array Wrap(std::shared_ptr<Storage> storage, const Layout& layout);
};

}  // namespace ketstream::client
