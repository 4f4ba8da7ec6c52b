// The overlaps of chains on a GPU. Between launches they are in the tile's sums, as
// [overlap][entry].
#include "common/sizes.h"
#include "kernels/compiler/chain_code.h"
#include "kernels/cuda/families.cuh"
#include "kernels/cuda/gram.h"

namespace ketstream::kernels::cuda {
namespace {

using Number = Complex<double>;

constexpr int kEdgeBits = 4;
constexpr int kEdge = 1 << kEdgeBits;

// Up to this bond, one thread's registers hold an entry's overlaps twice over.
constexpr int kMaxThreadBond = 4;

// A block has a square of entries, and stages the sites of its rows and columns.
template <int kBond>
__global__ void __launch_bounds__(kEdge* kEdge)
    ThreadsKernel(const __grid_constant__ MatrixTile tile, int first, int count) {
  constexpr int kSite = 2 * kBond * kBond;
  constexpr int kStaged = 64;
  // One more puts neighbouring rows in different banks.
  __shared__ std::array<std::array<Number, kStaged + 1>, 2 * kEdge> staged;
  if (tile.diagonal && blockIdx.x < blockIdx.y) return;
  const auto row = static_cast<int>(blockIdx.y * kEdge + threadIdx.y);
  const auto column = static_cast<int>(blockIdx.x * kEdge + threadIdx.x);
  const bool exists = row < tile.rows && column < tile.columns;
  Number* sums = static_cast<Number*>(tile.sums) + row * tile.columns + column;
  chain::Overlaps<kBond, double> overlaps = {{{1, 0}}};
#pragma unroll
  for (int k = 0; k < kBond * kBond; ++k) {
    if (exists && first > 0) overlaps[k] = sums[k * tile.size()];
  }
  // Each line of threads fetches one row and one column. Those beyond the tile repeat its last.
  const int fetched_column =
      min(static_cast<int>(blockIdx.x * kEdge + threadIdx.y), tile.columns - 1);
  const Number* left =
      static_cast<const Number*>(tile.left) + min(row, tile.rows - 1) * tile.features.length;
  const Number* right =
      static_cast<const Number*>(tile.right) + fetched_column * tile.features.length;
  for (int begin = first * kSite, end = (first + count) * kSite; begin < end; begin += kStaged) {
    const int size = min(kStaged, end - begin);
    __syncthreads();
#pragma unroll
    for (int offset = 0; offset < kStaged; offset += kEdge) {
      const int k = min(offset + static_cast<int>(threadIdx.x), size - 1);
      staged[threadIdx.y][offset + threadIdx.x] = left[begin + k];
      staged[kEdge + threadIdx.y][offset + threadIdx.x] = right[begin + k];
    }
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < size; k += kSite)
      chain::Advance<kBond>(overlaps, &staged[threadIdx.y][k], &staged[kEdge + threadIdx.x][k]);
  }
#pragma unroll
  for (int k = 0; k < kBond * kBond; ++k) {
    if (exists) sums[k * tile.size()] = overlaps[k];
  }
}

constexpr int kTeamThreads = 128;

// A team of kBond threads has one entry, and each of them a row of its overlaps. A block's teams
// have the same column, so that they read its sites together.
template <int kBond>
__global__ void __launch_bounds__(kTeamThreads)
    TeamsKernel(const __grid_constant__ MatrixTile tile, int first, int count) {
  constexpr int kSquare = kBond * kBond;
  __shared__ std::array<std::array<Number, kSquare + 1>, kTeamThreads / kBond> halfway;
  const uint32_t member = threadIdx.x % kBond;
  const uint32_t team = threadIdx.x / kBond;
  const auto first_row = static_cast<int>(blockIdx.x * halfway.size());
  const auto column = static_cast<int>(blockIdx.y);
  if (tile.diagonal && column <= first_row) return;
  const int row = min(first_row + static_cast<int>(team), tile.rows - 1);
  const bool exists = first_row + static_cast<int>(team) < tile.rows;
  Number* sums =
      static_cast<Number*>(tile.sums) + member * kBond * tile.size() + row * tile.columns + column;
  std::array<Number, kBond> overlaps = {{{member == 0 ? 1.0 : 0.0, 0}}};
#pragma unroll
  for (int k = 0; k < kBond; ++k) {
    if (exists && first > 0) overlaps[k] = sums[k * tile.size()];
  }
  const Number* left =
      static_cast<const Number*>(tile.left) + row * tile.features.length + first * 2 * kSquare;
  const Number* right =
      static_cast<const Number*>(tile.right) + column * tile.features.length + first * 2 * kSquare;
  for (int site = 0; site < count; ++site) {
    std::array<Number, kBond> next = {};
#pragma unroll 1
    for (int amplitude = 0; amplitude < 2; ++amplitude, left += kSquare, right += kSquare) {
      __syncwarp();
#pragma unroll 4
      for (int k = 0; k < kBond; ++k) {
        Number sum = {};
#pragma unroll
        for (int j = 0; j < kBond; ++j)
          sum = chain::AddProduct(sum, overlaps[j], right[j * kBond + k]);
        halfway[team][k * kBond + member] = sum;
      }
      __syncwarp();
#pragma unroll 2
      for (int i = 0; i < kBond; ++i) {
        const Number factor = chain::Conjugate(left[i * kBond + member]);
#pragma unroll
        for (int k = 0; k < kBond; ++k)
          next[k] = chain::AddProduct(next[k], halfway[team][k * kBond + i], factor);
      }
    }
    overlaps = next;
  }
#pragma unroll
  for (int k = 0; k < kBond; ++k) {
    if (exists) sums[k * tile.size()] = overlaps[k];
  }
}

template <int kBond>
void Contract(const MatrixTile& tile, int first, int count, cudaStream_t stream) {
  if constexpr (kBond <= kMaxThreadBond) {
    const dim3 grid(Tiles(tile.columns, kEdgeBits), Tiles(tile.rows, kEdgeBits));
    ThreadsKernel<kBond><<<grid, dim3(kEdge, kEdge), 0, stream>>>(tile, first, count);
  } else {
    const dim3 grid(CeilDiv(tile.rows, kTeamThreads / kBond), tile.columns);
    TeamsKernel<kBond><<<grid, kTeamThreads, 0, stream>>>(tile, first, count);
  }
}

}  // namespace

cudaError_t ContractChains(const MatrixTile& tile, int first, int count, cudaStream_t stream) {
  chain::VisitBond(tile.features.bond,
                   [&](auto bond) { Contract<decltype(bond)::value>(tile, first, count, stream); });
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda
