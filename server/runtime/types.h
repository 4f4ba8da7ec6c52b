// The names from kernels/work/ that the whole server uses.
#pragma once

#include "kernels/work/array.h"
#include "kernels/work/work.h"

namespace ketstream::server {

using kernels::Buffer;
using kernels::Bytes;
using kernels::Copy;
using kernels::Grant;
using kernels::kSpaces;
using kernels::Memory;
using kernels::Need;
using kernels::Output;
using kernels::PerSpace;
using kernels::Places;
using kernels::Space;
using kernels::Step;
using kernels::Ticket;
using kernels::Use;
using kernels::Work;

// Stands for whom work is done for. Engines, memory and the compiler are shared between users.
using UserKey = uint64_t;

}  // namespace ketstream::server
