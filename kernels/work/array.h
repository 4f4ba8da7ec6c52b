// One input or output of an operation.
#pragma once

#include <optional>

#include "kernels/backend/memory.h"
#include "kernels/work/agenda.h"

namespace ketstream::kernels {

// Where an array is in a region. An array without one travels inline.
using Place = std::optional<Buffer>;

// Where a batch's arrays are. Errors and random numbers count rows from `first_row`.
struct Places {
  uint64_t first_row;
  Place input;
  Place output;
  // A client of the service packs a task's inputs into one run of bytes, and likewise its outputs.
  // A caller in this process has each array somewhere else, and lists those after the first here.
  absl::InlinedVector<Buffer, 1> further_inputs;
  absl::InlinedVector<Buffer, 1> further_outputs;
};

// An array has a home, where the client's bytes are. If kernels can't use it there, it also has a
// copy in their own space, which CopyIn and CopyOut keep in step.
class Array {
 public:
  // Adds to `layout` whatever room it needs, for kernels that compute in `space`.
  Array(uint64_t bytes, Place place, Space space, Layout& layout)
      : bytes_(bytes),
        is_inline_(!place),
        home_(std::move(place).value_or(Buffer())),
        space_(space),
        home_offset_(is_inline_ ? layout.Add(Space::kHost, bytes) : 0),
        copy_offset_(is_copied() ? layout.Add(space, bytes) : 0) {}

  void Attach(const PerSpace<Memory>& blocks) {
    if (is_inline_) home_.data = Within(blocks.host, home_offset_);
    usable_ = is_copied() ? Within(blocks[space_], copy_offset_) : home_.data;
  }
  // Lets go of its memory.
  void Detach() { home_.data = usable_ = nullptr; }

  uint64_t bytes() const { return bytes_; }
  uint64_t inline_bytes() const { return is_inline_ ? bytes_ : 0; }
  const Memory& home() const { return home_.data; }
  std::byte* for_kernels() const { return usable_.get(); }

  void CopyIn(Agenda& agenda) const {
    if (is_copied()) agenda.CopyIn({usable_.get(), home().get(), bytes_});
  }
  void CopyOut(Agenda& agenda) const {
    if (is_copied()) agenda.CopyOut({home().get(), usable_.get(), bytes_});
  }

 private:
  bool is_copied() const { return home_.space != space_; }

  uint64_t bytes_;
  bool is_inline_;
  Buffer home_;
  Space space_;
  uint64_t home_offset_;
  uint64_t copy_offset_;
  Memory usable_;
};

}  // namespace ketstream::kernels
