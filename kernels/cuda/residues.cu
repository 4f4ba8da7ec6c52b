// The two ends of a product of residues, which kernels/math/residues.h explains.
#include "kernels/cuda/families.cuh"
#include "kernels/cuda/gram.h"
#include "kernels/math/gram.h"
#include "kernels/math/residues.h"

namespace ketstream::kernels::cuda {
namespace {

constexpr int kThreadBits = 8;
// A thread takes this many neighbouring features, whose residues are one word of each plane.
constexpr int kInWord = 4;

template <typename Feature>
__global__ void __launch_bounds__(1 << kThreadBits)
    ResiduesKernel(const __grid_constant__ Residues residues, uint32_t words_in_plane,
                   uint32_t words, const Feature* __restrict__ plain, uint32_t* __restrict__ out) {
  constexpr int kSides = std::is_floating_point_v<Feature> ? 1 : 2;
  const uint32_t word = blockIdx.x << kThreadBits | threadIdx.x;
  if (word >= words) return;
  struct alignas(16) Group : std::array<Feature, kInWord> {};
  const Group group = reinterpret_cast<const Group*>(plain)[word];
  std::array<Residues::Limbs, kInWord> re;
  std::array<Residues::Limbs, kInWord> im = {};
#pragma unroll
  for (int i = 0; i < kInWord; ++i) {
    re[i] = residues.LimbsOf(RealPart(Widen(group[i])));
    if constexpr (kSides == 2) im[i] = residues.LimbsOf(group[i].im);
  }
  out += size_t{word / words_in_plane} * words_in_plane * kSides * residues.count +
         word % words_in_plane;
  for (int k = 0; k < residues.count; ++k) {
#pragma unroll
    for (int side = 0; side < kSides; ++side) {
      std::array<int8_t, kInWord> bytes;
#pragma unroll
      for (int i = 0; i < kInWord; ++i)
        bytes[i] = residues.moduli[k].ResidueOf(re[i], im[i], 1 - 2 * side);
      out[size_t{words_in_plane} * (side * residues.count + k)] = std::bit_cast<uint32_t>(bytes);
    }
  }
}

constexpr int kWidthBits = 5;
constexpr int kHeightBits = kThreadBits - kWidthBits;

__global__ void __launch_bounds__(1 << kThreadBits)
    EntriesKernel(const __grid_constant__ Residues residues,
                  const __grid_constant__ MatrixTile tile) {
  const auto row = static_cast<int>(blockIdx.y << kHeightBits | threadIdx.y);
  const auto column = static_cast<int>(blockIdx.x << kWidthBits | threadIdx.x);
  if (row >= tile.rows || column >= tile.columns) return;
  const int64_t plane = int64_t{tile.rows} * tile.pitch();
  WriteEntry(tile, row, column, [&](int i, int j) {
    const auto* first = static_cast<const int32_t*>(tile.sums) + i * tile.pitch() + j;
    // On the diagonal, the second side's sums are the transpose of the first's.
    const int32_t* second = first;
    if (tile.features.sides() == 2)
      second += tile.diagonal ? (j - i) * (tile.pitch() - 1) : residues.count * tile.slices * plane;
    return Square(residues.InnerProduct([&](int k, int side) {
      const int32_t* sums = (side == 0 ? first : second) + k * tile.slices * plane;
      int64_t total = sums[0];
      for (int slice = 1; slice < tile.slices; ++slice) total += sums[slice * plane];
      return total;
    }));
  });
}

}  // namespace

cudaError_t MakeResidues(const Features& features, int64_t rows, void* plain, void* residues,
                         cudaStream_t stream) {
  const int64_t words = features.length / kInWord;
  VisitFeatures(features.type, plain, [&](const auto* values) {
    ResiduesKernel<<<Tiles(rows * words, kThreadBits), 1 << kThreadBits, 0, stream>>>(
        Residues::For(features.moduli), words, rows * words, values,
        static_cast<uint32_t*>(residues));
  });
  return cudaGetLastError();
}

cudaError_t WriteEntriesOfResidues(const MatrixTile& tile, cudaStream_t stream) {
  const dim3 grid(Tiles(tile.columns, kWidthBits), Tiles(tile.rows, kHeightBits));
  EntriesKernel<<<grid, dim3(1 << kWidthBits, 1 << kHeightBits), 0, stream>>>(
      Residues::For(tile.features.moduli), tile);
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda
