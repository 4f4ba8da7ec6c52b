// How a GPU runs a small circuit, in one launch. kernels/compiler/small_code.h has the tables.
//
// A *team* of threads takes one row, and keeps all that the row needs in shared memory. The team is
// larger the more memory that is, so a multiprocessor always has room for enough threads. A block
// is one team, or one warp of several. With 4 threads in a team, a warp has 8 rows:
//
//   thread     0  1  2  3  4  5  6  7 |  8  9 ... 15 | 16 ... 23 | 24 ... 31
//   row        0  1  2  3  4  5  6  7 |  0  1 ...  7 |  0 ...  7 |  0 ...  7
//   member     0                      |  1           |  2        |  3
//
// Arrays are [number][row], so neighbouring threads use neighbouring banks. The members share out
// whatever the row has many of: values, recipes, groups of amplitudes, gradients. A block takes one
// set of rows after another, and evaluates what depends only on the weights once.
//
// A team's size fixes the order of its sums. It depends on the circuit, and never on the batch.
//
// This file and small_block.h need no CUDA header, so tests also run the kernel's code on the CPU.
#pragma once

#include <vector>

#include "kernels/backend/primitives.h"
#include "kernels/compiler/small_code.h"
#include "kernels/encodings/program.h"

namespace ketstream::kernels::cuda {

struct SmallLayout {
  static constexpr int kWarpBits = 5;
  // The kernel that takes gradients needs more registers, and has room for fewer blocks.
  static constexpr int MostTeamBits(bool has_gradients) { return has_gradients ? 9 : 8; }

  // The plan must have a small circuit.
  static SmallLayout For(const Plan& plan, SmallRun::Result result);

  constexpr uint32_t team() const { return 1U << team_bits; }
  constexpr uint32_t rows() const { return 1U << row_bits; }
  constexpr uint32_t threads() const { return team() << row_bits; }

  // A team has 2^team_bits threads, and a block 2^row_bits teams.
  int team_bits;
  int row_bits;
  // A sum over a team has a partial sum for each of its warps, and a block has 2^this of those.
  int partial_bits;

  // Offsets in shared memory, in bytes. The first three arrays serve all rows.
  uint32_t weights;
  uint32_t phasors;
  uint32_t shared_coefficients;
  uint32_t row_coefficients;
  uint32_t values;
  uint32_t states;
  // The partial sums of four expectations.
  uint32_t expectations;
  uint32_t cotangents;
  uint32_t probes;
  // The factors' gradients, and then the values'.
  uint32_t gradients;
  uint32_t bytes;
};

// The kernel's one argument.
struct SmallLaunch {
  // With the rest, this keeps within the 4 KiB that any kernel's arguments may have.
  static constexpr size_t kParcelBytes = 3072;

  // Leaves `uploaded` null. `tables` is the GPU's copy of the circuit's. Returns the parcel's bytes
  // in `overflow` if they are too many for `parcel`.
  static SmallLaunch Of(const Plan& plan, const SmallRun& run, const std::byte* tables,
                        std::vector<std::byte>& overflow);
  // The most bytes that a parcel has.
  static uint64_t ParcelBytes(const Plan& plan, size_t terms);

  SmallRun::Result result;
  Shape shape;
  SmallLayout layout;
  circuit::SmallCode small;
  SmallRun::Arrays arrays;
  // The launch's own rows.
  int64_t begin;
  int64_t end;
  // All of the tables, which a block reads into its cache at once rather than one miss at a time.
  const std::byte* tables;
  uint32_t table_bytes;

  uint32_t terms;
  uint32_t observables;
  // Plan::weights_on_gpu explains this field.
  RealInput weights_on_gpu;
  // The *parcel* is what the host has to send with each batch: the terms, and then at these offsets
  // the bounds and the weights. It travels in this argument, which costs no copy of its own, unless
  // it is too large and was `uploaded`.
  uint32_t bounds_offset;
  uint32_t weights_offset;
  const std::byte* uploaded;
  alignas(16) std::array<std::byte, kParcelBytes> parcel;
};

static_assert(sizeof(SmallLaunch) < 4000);

}  // namespace ketstream::kernels::cuda
