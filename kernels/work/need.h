// The memory that a work asks its engine for, and what it is given.
#pragma once

#include "absl/container/inlined_vector.h"
#include "kernels/backend/memory.h"

namespace ketstream::kernels {

// Tickets rise with time.
using Ticket = uint64_t;

// A reference's memory, like a region's, lasts as long as its client likes. No batch waits for it.
enum class Use : uint8_t { kBatch, kReference };

struct Need {
  // From what is preferred to the least that will do.
  absl::InlinedVector<Bytes, 1> choices;
  Use use = Use::kBatch;
  // A reference that only running batches still hold. It counts as theirs, so it is waited for.
  Ticket replaces = 0;
};

struct Grant {
  // Which of the need's choices it is.
  size_t choice = 0;
  PerSpace<Memory> blocks;
};

}  // namespace ketstream::kernels
