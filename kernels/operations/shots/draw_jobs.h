// The jobs that draw the outcomes of measuring a state, by inverting its cumulative distribution.
//
// Probabilities are integers in units of 2^-62. So their sums are exact in any order, and an
// outcome whose amplitude is 0 is never drawn. The running sums make a tree in which a block has 32
// entries. With blocks of 4 instead, and the probabilities 1 0 2 1 | 3 1 0 0:
//
//   level 1        4         8          running sums of the totals of the blocks below
//   level 0   1 1 3 4 | 3 4 4 4         running sums within each block
//
// A random number below the total, such as 6, passes one entry of level 1. The rest, 2, passes no
// entry of that second block. So its outcome is 4.
//
// The random numbers are SplitMix64's: Steele, Lea and Flood, "Fast splittable pseudorandom number
// generators" (OOPSLA 2014). That hashes a counter, so no shot depends on any other, or on how the
// work is cut. kernels/backend/job.h says what a job is.
#pragma once

#include <array>

#include "kernels/math/scalar_type.h"
#include "kernels/operations/shared/bit_move.h"

namespace ketstream::kernels {

// The number at position `counter` of the sequence that `key` names. It can serve as a key too.
constexpr uint64_t RandomBits(uint64_t key, uint64_t counter) {
  uint64_t z = key + (counter + 1) * 0x9E3779B97F4A7C15U;
  z = (z ^ z >> 30U) * 0xBF58476D1CE4E5B9U;
  z = (z ^ z >> 27U) * 0x94D049BB133111EBU;
  return z ^ z >> 31U;
}

// The tree of running sums for each row of a group. A row has its levels one after another.
struct RunningSums {
  static constexpr int kBlockBits = 5;
  uint64_t* first;
  int qubits;

  constexpr int levels() const { return (qubits + kBlockBits - 1) / kBlockBits; }
  // A level has 2^EntryBits entries, in blocks of 2^BlockBits. The top level is one block.
  constexpr int EntryBits(int level) const { return qubits - kBlockBits * level; }
  constexpr int BlockBits(int level) const {
    return EntryBits(level) < kBlockBits ? EntryBits(level) : kBlockBits;
  }
  constexpr int64_t EntriesBelow(int level) const {
    int64_t entries = 0;
    for (int each = 0; each < level; ++each) entries += int64_t{1} << EntryBits(each);
    return entries;
  }
  constexpr int64_t in_row() const { return EntriesBelow(levels()); }
  constexpr uint64_t* Level(int64_t row, int level) const {
    return first + row * in_row() + EntriesBelow(level);
  }
};

// Writes one level of the running sums. An index is a row and a block.
struct Accumulate {
  AnyArray states;
  RunningSums sums;
  int level;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int own_bits = sums.BlockBits(level);
    const int64_t row = i >> (sums.EntryBits(level) - own_bits);
    const int64_t begin = (i << own_bits) - (row << sums.EntryBits(level));
    uint64_t* out = sums.Level(row, level);
    const uint64_t* below = level > 0 ? sums.Level(row, level - 1) : nullptr;
    uint64_t sum = 0;
    for (int64_t k = begin; k < begin + (1 << own_bits); ++k) {
      sum += level > 0 ? below[((k + 1) << RunningSums::kBlockBits) - 1]
                       : ProbabilityOf(states[(row << sums.qubits) + k]);
      out[k] = sum;
    }
  }

  static KETSTREAM_INLINE uint64_t ProbabilityOf(Complex<double> amplitude) {
    const double square = amplitude.re * amplitude.re + amplitude.im * amplitude.im;
    // After a bad row, its amplitudes may be anything.
    return square < 1.5 ? static_cast<int64_t>(square * 0x1p62) : 0;
  }
};

// Draws outcomes. An index is a row and a run of kShots shots.
struct Draw {
  static constexpr int kShots = 32;
  // So many searches overlap in time, which is about as many as a CPU has registers for.
  static constexpr int kSearches = 4;
  RunningSums sums;
  uint64_t seed;
  // The number of the group's first row within the client's whole call.
  uint64_t first_row;
  // A row that is measured in several bases has a sequence of random numbers for each.
  uint64_t sequence;
  int64_t shots;
  // One of these two is null. The first takes outcomes, and the second amplitudes' indices.
  int64_t* outcomes;
  uint32_t* indices;
  BitMove to_outcome;

  constexpr int64_t runs() const { return (shots + kShots - 1) / kShots; }

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t row = i / runs();
    const int64_t first_shot = (i - row * runs()) * kShots;
    const uint64_t key = KeyOf(row);
    // The levels are read from the top down, and the row's last entry is its total.
    const uint64_t* level_start = sums.Level(row + 1, 0);
    const uint64_t total = level_start[-1];
    std::array<uint64_t, kShots> left;
    std::array<uint32_t, kShots> found = {};
    for (int k = 0; k < kShots; ++k) left[k] = NumberBelow(total, key, first_shot + k);
    for (int level = sums.levels() - 1; level >= 0; --level) {
      level_start -= int64_t{1} << sums.EntryBits(level);
      for (int k = 0; k < kShots; k += kSearches)
        SearchBlocks(level_start, sums.BlockBits(level), level > 0, &left[k], &found[k]);
    }
    Store(row, first_shot, found);
  }

  constexpr uint64_t KeyOf(int64_t row) const {
    return RandomBits(RandomBits(RandomBits(seed, 0), first_row + row), sequence);
  }
  static KETSTREAM_INLINE uint64_t NumberBelow(uint64_t total, uint64_t key, int64_t shot) {
    return static_cast<__uint128_t>(RandomBits(key, shot)) * total >> 64U;
  }

  KETSTREAM_INLINE void Store(int64_t row, int64_t first_shot,
                              const std::array<uint32_t, kShots>& found) const {
    const int64_t count = shots - first_shot < kShots ? shots - first_shot : kShots;
    const int64_t at = row * shots + first_shot;
    if (outcomes == nullptr) {
      for (int k = 0; k < count; ++k) indices[at + k] = found[k];
      return;
    }
    const std::array<uint32_t, kShots> moved = to_outcome(found);
    for (int k = 0; k < count; ++k) outcomes[at + k] = moved[k];
  }

  // Replaces each shot's block with its entry in that block, and takes off the sum before that
  // entry if there is a level below. The search has no branch, since a processor couldn't predict
  // one.
  static KETSTREAM_INLINE void SearchBlocks(const uint64_t* level, int block_bits, bool has_below,
                                            uint64_t* left, uint32_t* found) {
    std::array<const uint64_t*, kSearches> at;
    for (int k = 0; k < kSearches; ++k) at[k] = level + (found[k] << block_bits);
    for (int64_t step = 1 << block_bits >> 1; step > 0; step /= 2) {
      for (int k = 0; k < kSearches; ++k)
        at[k] += step & -static_cast<int64_t>(at[k][step - 1] <= left[k]);
    }
    for (int k = 0; k < kSearches; ++k) {
      const int64_t has_passed = at[k] != level + (found[k] << block_bits) ? 1 : 0;
      if (has_below) left[k] -= at[k][-has_passed] & -static_cast<uint64_t>(has_passed);
      found[k] = at[k] - level;
    }
  }
};

}  // namespace ketstream::kernels
