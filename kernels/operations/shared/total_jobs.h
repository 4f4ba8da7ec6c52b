// The jobs that add partial sums up, in an order that only their number decides.
#pragma once

#include <algorithm>

#include "kernels/backend/primitives.h"

namespace ketstream::kernels {

// Adds each run of kWidth partial sums into its first. An index is a row, a run and an output.
struct Fold {
  static constexpr int64_t kWidth = 32;
  PartialSums partial_sums;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t runs = CeilDiv(partial_sums.left(), kWidth);
    const int64_t output = i % partial_sums.outputs;
    const int64_t row = i / partial_sums.outputs / runs;
    const int64_t begin = i / partial_sums.outputs % runs * kWidth;
    partial_sums.At(row, begin, output) =
        partial_sums.Sum(row, begin, std::min(begin + kWidth, partial_sums.left()), output);
  }
};

// Stores each output's total. The first `added` outputs add to what is there. An index is a row and
// an output.
struct Collect {
  PartialSums partial_sums;
  AnyArray out;
  int64_t row_stride;
  int64_t output_stride;
  int64_t added = 0;
  // The first `bounded` outputs are finished results, which are kept within these bounds.
  const Bounds* bounds = nullptr;
  int64_t bounded = 0;

  KETSTREAM_INLINE void operator()(int64_t i) const {
    const int64_t output = i % partial_sums.outputs;
    const int64_t row = i / partial_sums.outputs;
    const int64_t at = row * row_stride + output * output_stride;
    const double total =
        partial_sums.Sum(row, 0, partial_sums.left(), output) + (output < added ? out[at].re : 0);
    out.Set(at, {output < bounded ? bounds[output].Clamp(total) : total, 0});
  }
};

}  // namespace ketstream::kernels
