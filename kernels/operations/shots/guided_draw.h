// Draws many outcomes from a short row on the CPU, with a guide table: Chen and Asau, "On
// generating random variates from an empirical distribution" (1974). The outcomes are those of
// draw_jobs.h.
//
// The random numbers' range is cut into as many buckets as the row has amplitudes, and the table
// has the first outcome of each. A search from there takes about one step, where the tree takes one
// for each qubit. A GPU keeps to the tree, since one thread would have to build the whole table.
#pragma once

#include <algorithm>

#include "kernels/operations/shots/draw_jobs.h"

namespace ketstream::kernels {

// An index is a row and a run of kShots shots.
struct GuidedDraw {
  static constexpr int kMostQubits = 10;
  static constexpr int64_t kShots = 1 << 14;
  AnyArray states;
  // Its running sums aren't used.
  Draw draw;

  constexpr int64_t runs() const { return (draw.shots + kShots - 1) / kShots; }

  void operator()(int64_t i) const {
    const int64_t row = i / runs();
    const int qubits = draw.sums.qubits;
    const uint32_t last = (1U << qubits) - 1;
    // A total may be just above 2^62, and after a bad row it may be anything.
    const auto bucket_of = [=](uint64_t sum) {
      return std::min<uint64_t>(sum >> (62 - qubits), last);
    };
    std::array<uint64_t, 1U << kMostQubits> sums;
    std::array<uint32_t, (1U << kMostQubits) + 1> guide;
    std::fill_n(guide.begin(), last + 2, 0);
    uint64_t total = 0;
    for (uint32_t k = 0; k <= last; ++k) {
      sums[k] = total += Accumulate::ProbabilityOf(states[(row << qubits) + k]);
      guide[bucket_of(total) + 1] = std::min(k + 1, last);
    }
    for (uint32_t k = 1; k <= last; ++k) guide[k] = std::max(guide[k], guide[k - 1]);
    sums[last] = ~uint64_t{0};

    const uint64_t key = draw.KeyOf(row);
    const int64_t begin = i % runs() * kShots;
    for (int64_t first = begin; first < std::min(begin + kShots, draw.shots);
         first += Draw::kShots) {
      std::array<uint32_t, Draw::kShots> found;
      for (int k = 0; k < Draw::kShots; ++k) {
        const uint64_t number = Draw::NumberBelow(total, key, first + k);
        uint32_t at = guide[bucket_of(number)];
        // The first two steps have no branch, so the loop's is seldom mispredicted.
        at += sums[at] <= number ? 1 : 0;
        at += sums[at] <= number ? 1 : 0;
        while (sums[at] <= number) ++at;
        found[k] = at;
      }
      draw.Store(row, first, found);
    }
  }
};

}  // namespace ketstream::kernels
