#include "kernels/math/features.h"

#include <algorithm>
#include <bit>

#include "common/sizes.h"
#include "kernels/math/residues.h"

namespace ketstream::kernels {

int64_t MostSlices(int64_t length) {
  constexpr uint64_t kShortestSlice = 1024;
  return static_cast<int64_t>(
      std::clamp<uint64_t>(std::bit_floor(length / kShortestSlice), 1, 128));
}

int SlicesFor(const Features& features, int64_t entries) {
  if (features.form == Features::Form::kBlochVectors || features.form == Features::Form::kChain)
    return 1;
  // This many sums keep every part of a large GPU busy.
  constexpr uint64_t kEnoughSums = uint64_t{1} << 20U;
  const auto wanted = static_cast<int64_t>(std::bit_floor(
      kEnoughSums / std::max<int64_t>(entries * std::max(features.moduli / 4, 1), 1)));
  const int64_t divisor = int64_t{1} << std::countr_zero(static_cast<uint64_t>(features.length));
  const int64_t fewest = features.moduli > 0 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(
                                                   CeilDiv(features.length, kMostResiduesInSum)))
                                             : 1;
  return static_cast<int>(
      std::max(std::min({wanted, divisor / 16, MostSlices(features.length)}), fewest));
}

}  // namespace ketstream::kernels
