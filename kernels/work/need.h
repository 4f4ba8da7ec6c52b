// The memory that a work asks its engine for, and what it is given.
#pragma once

#include "absl/container/inlined_vector.h"
#include "kernels/backend/memory.h"

namespace ketstream::kernels {

// Names a reservation of memory. A later one has a higher ticket.
using Ticket = uint64_t;

// A reference's memory, like a region's, lasts as long as its client likes. No batch waits for it.
enum class Use : uint8_t { kBatch, kReference };

struct Need {
  // The amounts with which the work can run, from the preferred to the least.
  absl::InlinedVector<Bytes, 1> choices;
  Use use = Use::kBatch;
  // The reference that this one replaces, and that only running batches still hold. Its memory
  // counts as theirs, so it is waited for.
  Ticket replaces = 0;
};

struct Grant {
  // Which of the need's choices was granted.
  size_t choice = 0;
  PerSpace<Memory> blocks;
};

}  // namespace ketstream::kernels
