// One thread's view of its team: where the row's arrays are, and sums over the team's members.
// small_launch.h explains teams.
//
// A Block stands for the GPU, so that tests can give the same code another. It has:
//   thread(), number(), count()   threadIdx.x, blockIdx.x and gridDim.x
//   memory()                      the block's shared memory
//   Sync()                        a barrier for the whole block
//   Swap(value, distance)         the value of the thread whose number differs by this bit
//   Report(fault)
// Every thread of a block makes the same calls of Sync and Swap.
#pragma once

#include "kernels/backend/small_gates.h"
#include "kernels/cuda/small_launch.h"

#ifdef __CUDACC__
#define KETSTREAM_IN_BLOCK __device__ __forceinline__
#define KETSTREAM_SELDOM_IN_BLOCK __device__ __noinline__
#else
#define KETSTREAM_IN_BLOCK inline
#define KETSTREAM_SELDOM_IN_BLOCK inline
#endif

namespace ketstream::kernels::cuda {

// Real is the type of an amplitude's parts. Angles and gradients are always double.
template <typename Real, typename Block>
struct SmallTeam {
  using Part = Real;
  using Amplitude = Complex<Real>;

  KETSTREAM_IN_BLOCK const SmallLayout& layout() const { return launch.layout; }
  KETSTREAM_IN_BLOCK const circuit::SmallCode& small() const { return launch.small; }
  KETSTREAM_IN_BLOCK uint32_t size() const { return layout().team(); }
  KETSTREAM_IN_BLOCK uint32_t member() const { return block.thread() >> layout().row_bits; }
  KETSTREAM_IN_BLOCK uint32_t row_in_block() const {
    return block.thread() & (layout().rows() - 1);
  }
  // A team past the launch's last row repeats that row, and stores nothing.
  KETSTREAM_IN_BLOCK bool has_row() const { return first_row + row_in_block() < launch.end; }
  KETSTREAM_IN_BLOCK int64_t row() const {
    return has_row() ? first_row + row_in_block() : launch.end - 1;
  }

  KETSTREAM_IN_BLOCK const std::byte* parcel() const {
    return launch.uploaded != nullptr ? launch.uploaded : launch.parcel.data();
  }

  // An element of the array at this offset in shared memory.
  template <typename T>
  KETSTREAM_IN_BLOCK T& Shared(uint32_t offset, uint32_t index) const {
    return *reinterpret_cast<T*>(block.memory() + (offset + index * uint32_t{sizeof(T)}));
  }
  // The row's own number in an array of [number][row].
  template <typename T>
  KETSTREAM_IN_BLOCK T& Own(uint32_t offset, uint32_t number) const {
    return Shared<T>(offset, number << layout().row_bits | row_in_block());
  }

  // States are [address][row] too, but each address has the rows in an order of its own. So threads
  // meet no bank conflict either when they have one address of many rows, or many addresses of one.
  // An amplitude's *slot* is this, exclusive-or its row in the block.
  KETSTREAM_IN_BLOCK uint32_t Spread(uint32_t address) const {
    return address << layout().row_bits | (address & (layout().rows() - 1));
  }
  KETSTREAM_IN_BLOCK uint32_t SlotOf(uint32_t address) const {
    return Spread(address) ^ row_in_block();
  }
  KETSTREAM_IN_BLOCK Amplitude& State(uint32_t slot) const {
    return Shared<Amplitude>(layout().states, slot);
  }
  KETSTREAM_IN_BLOCK Amplitude& Cotangent(uint32_t slot) const {
    return Shared<Amplitude>(layout().cotangents, slot);
  }

  KETSTREAM_IN_BLOCK Amplitude& Coefficient(circuit::SmallGate gate, uint32_t k) const {
    const uint32_t number = gate.coefficient + k;
    return Shared<Amplitude>(
        gate.depends_on_row ? layout().row_coefficients : layout().shared_coefficients,
        gate.depends_on_row ? number << layout().row_bits | row_in_block() : number);
  }

  // Sums four numbers over the members in this warp, and sets the partial sums from `first` on in
  // the array at `offset`, or `adds` to them. Each sum is always stored by the same thread.
  template <typename Number>
  KETSTREAM_IN_BLOCK void SumFour(const std::array<Number, 4>& four, uint32_t offset,
                                  uint32_t first, bool adds = false) const {
    const uint32_t rows = layout().rows();
    const uint32_t own = row_in_block() | block.thread() >> SmallLayout::kWarpBits;
    const auto store = [&](uint32_t k, Number sum) {
      auto& partial = Shared<Number>(offset, (first + k) << layout().partial_bits | own);
      partial = adds ? partial + sum : sum;
    };
    if (size() == 1) {
      KETSTREAM_UNROLL_ON_GPU
      for (uint32_t k = 0; k < 4; ++k) store(k, four[k]);
      return;
    }
    // A reduce-scatter: twice, a member hands half of its sums to its partner.
    const bool is_odd = (block.thread() & rows) != 0;
    const Number a = (is_odd ? four[2] : four[0]) + block.Swap(is_odd ? four[0] : four[2], rows);
    const Number b = (is_odd ? four[3] : four[1]) + block.Swap(is_odd ? four[1] : four[3], rows);
    const uint32_t half = is_odd ? 2 : 0;
    if (size() == 2) {
      store(half, a);
      store(half + 1, b);
      return;
    }
    const bool is_high = (block.thread() & 2 * rows) != 0;
    Number sum = (is_high ? b : a) + block.Swap(is_high ? a : b, 2 * rows);
    for (uint32_t distance = 4 * rows; distance < 32; distance *= 2)
      sum += block.Swap(sum, distance);
    if (block.thread() % 32 < 4 * rows) store(half + (is_high ? 1 : 0), sum);
  }

  // The total of a sum's partial sums, after a barrier.
  template <typename Number>
  KETSTREAM_IN_BLOCK double Total(uint32_t offset, uint32_t number) const {
    const uint32_t first = number << layout().partial_bits | row_in_block();
    double total = Shared<Number>(offset, first);
    KETSTREAM_NO_UNROLL
    for (uint32_t warp = 1; warp < size() / 32; ++warp)
      total += Shared<Number>(offset, first + warp);
    return total;
  }

  const SmallLaunch& launch;
  Block block;
  // The first of the rows that the block has now.
  int64_t first_row;
};

}  // namespace ketstream::kernels::cuda
