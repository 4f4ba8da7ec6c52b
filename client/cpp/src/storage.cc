#include "client/cpp/src/storage.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/cpp/src/fork.h"

namespace ketstream::client {

absl::StatusOr<size_t> Layout::Bytes() const {
  if (columns > 0 && rows > (size_t{1} << 62U) / SizeOf(type) / columns) {
    return TooLarge(
        absl::StrCat("an array of ", rows, " by ", columns, " values fits in no memory"));
  }
  return rows * columns * SizeOf(type);
}

absl::StatusOr<Array> Storage::OnHeap(const std::shared_ptr<Heap>& heap, const Layout& layout) {
  ABSL_ASSIGN_OR_RETURN(auto bytes, layout.Bytes());
  std::byte* data = heap->Take(bytes);
  if (data == nullptr) {
    return TooLarge(absl::StrCat("can't allocate ", bytes, " bytes"));
  }
  auto storage = std::make_shared<Storage>();
  storage->heap = heap;
  storage->slot = {.bytes = bytes, .data = data};
  return Wrap(std::move(storage), layout);
}

absl::StatusOr<Array> Storage::InWorkspace(const std::shared_ptr<Workspace>& workspace,
                                           const Layout& layout, bool on_gpu, absl::Time deadline) {
  ABSL_ASSIGN_OR_RETURN(auto bytes, layout.Bytes());
  ABSL_ASSIGN_OR_RETURN(auto slot, workspace->arena(on_gpu).Take(bytes, deadline));
  auto storage = std::make_shared<Storage>();
  storage->workspace = workspace;
  storage->on_gpu = on_gpu;
  storage->slot = slot;
  return Wrap(std::move(storage), layout);
}

Array Storage::Slice(const Array& array, size_t first, size_t count) {
  Array slice = array;
  slice.data_ = static_cast<std::byte*>(array.data_) + first * array.columns_ * SizeOf(array.type_);
  slice.rows_ = count;
  return slice;
}

Storage::~Storage() {
  if (handed_out) TakeBack(*this);
  if (inherited) return;
  if (heap != nullptr) {
    heap->Give(slot.data, slot.bytes);
  } else if (abandoned) {
    workspace->arena(on_gpu).WriteOff(slot);
  } else {
    workspace->arena(on_gpu).Give(slot);
  }
}

Array Storage::Wrap(std::shared_ptr<Storage> storage, const Layout& layout) {
  Array array;
  array.data_ = storage->slot.data;
  array.on_gpu_ = storage->on_gpu;
  array.rows_ = layout.rows;
  array.columns_ = layout.columns;
  array.type_ = layout.type;
  array.storage_ = std::move(storage);
  return array;
}

}  // namespace ketstream::client
