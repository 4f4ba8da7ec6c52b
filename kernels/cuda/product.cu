// The product family on a GPU. A block writes one tile of the output: several short states, or a
// piece of a long one.
#include <algorithm>

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/read_ahead.cuh"
#include "kernels/math/factors.h"

namespace ketstream::kernels::cuda {
namespace {

// Small tiles keep the blocks that run at once on neighbouring memory. One twice as large is up to
// 5% slower.
constexpr int kTileBits = 11;
constexpr int kProductThreads = 128;
constexpr int kBasisThreads = 256;
constexpr int kBasisRowBits = 8;

// The rows that a block's tile touches.
struct TileRows {
  int64_t first;
  int count;
};

__device__ TileRows RowsOfTile(const Shape& shape, int tile_bits) {
  const int64_t first = int64_t{blockIdx.x} << tile_bits >> shape.qubits;
  const int64_t room = 1 << max(tile_bits - shape.qubits, 0);
  return {first, static_cast<int>(min(room, shape.rows - first))};
}

// Writes `product` times each combination of the first kBits `factors`, `stride` apart.
template <int kBits, typename Real>
__device__ __forceinline__ void Expand(Complex<Real> product, const Qubit<Real>* factors,
                                       Complex<Real>* out, int stride) {
  if constexpr (kBits == 0) {
    *out = product;
  } else {
    Expand<kBits - 1>(product * factors[kBits - 1][0], factors, out, stride);
    Expand<kBits - 1>(product * factors[kBits - 1][1], factors, out + (stride << (kBits - 1)),
                      stride);
  }
}

// A thread writes the 2^kBits amplitudes that differ in the top bits of a row's part of the tile.
template <int kBits, typename Real>
__global__ void __launch_bounds__(kProductThreads)
    ProductKernel(Shape shape, Product family, RealInput input, Complex<Real>* output,
                  int tile_bits, ReadAhead ahead, Reporter report) {
  ahead.Prefetch();
  const int n = shape.qubits;
  const TileRows rows = RowsOfTile(shape, tile_bits);
  auto* factors = SharedMemory<Qubit<Real>>();
  for (int i = threadIdx.x; i < rows.count * n; i += blockDim.x) {
    factors[i] = FactorOf<Real>(shape, family, input, rows.first + i / n, i % n, report);
  }
  __syncthreads();

  const int row_bits = min(n, tile_bits);
  const int lane_bits = row_bits - kBits;
  for (int item = threadIdx.x; item < rows.count << lane_bits; item += blockDim.x) {
    const int row = item >> lane_bits;
    const int64_t index =
        (int64_t{blockIdx.x} << tile_bits) + (row << row_bits) + (item & ((1 << lane_bits) - 1));
    const auto bits = static_cast<uint32_t>(index);
    const Qubit<Real>* own = factors + row * n;
    Complex<Real> product = own[0][bits & 1U];
    for (int bit = 1; bit < lane_bits; ++bit) product = product * own[bit][bits >> bit & 1U];
    for (int bit = row_bits; bit < n; ++bit) product = product * own[bit][bits >> bit & 1U];
    Expand<kBits>(product, own + lane_bits, output + index, 1 << lane_bits);
  }
}

template <int kBits, typename Real>
void RunProduct(const Launch& launch, const Product& family, Complex<Real>* output) {
  const Shape& shape = launch.shape;
  // Short states get as many rows to a block as make about 16 KiB.
  const int tile_bits = std::min(kTileBits, shape.qubits + (std::is_same_v<Real, float> ? 7 : 6));
  const size_t shared = sizeof(Qubit<Real>) * shape.qubits << std::max(tile_bits - shape.qubits, 0);
  ProductKernel<kBits>
      <<<Tiles(shape.rows << shape.qubits, tile_bits), kProductThreads, shared, launch.stream>>>(
          shape, family, launch.real_input(), output, tile_bits, ReadAhead(launch, tile_bits),
          {launch.buffers.faults});
}

// Marks the line as the first to leave the cache, so that input which was read ahead stays.
__device__ void StoreOnce(Complex<float>* to, Complex<float> value) {
  asm volatile("st.global.cs.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(value.re), "f"(value.im));
}
__device__ void StoreOnce(Complex<double>* to, Complex<double> value) {
  asm volatile("st.global.cs.v2.f64 [%0], {%1, %2};" ::"l"(to), "d"(value.re), "d"(value.im));
}

template <typename Real>
__global__ void __launch_bounds__(kBasisThreads)
    BasisKernel(Shape shape, Basis family, RealInput input, Complex<Real>* output, int tile_bits,
                ReadAhead ahead, Reporter report) {
  ahead.Prefetch();
  const TileRows rows = RowsOfTile(shape, tile_bits);
  const int64_t start = int64_t{blockIdx.x} << tile_bits;
  // Where each row's one is, counted from the tile's start.
  __shared__ std::array<int, 1 << kBasisRowBits> ones;
  // A row's columns are read at once, by a power of two of neighbouring threads.
  const int group_bits = 32 - __clz(static_cast<int>(shape.columns) - 1);
  const int column = threadIdx.x & ((1 << group_bits) - 1);
  const int whole_warps = static_cast<int>(Tiles(rows.count << group_bits, 5)) * kWarp;
  for (int i = threadIdx.x; i < whole_warps; i += blockDim.x) {
    const int row = i >> group_bits;
    const bool reads = row < rows.count && column < shape.columns;
    int index = reads ? BasisBits(shape, family, input, rows.first + row, column, report) : 0;
    for (int distance = 1; distance < 1 << group_bits; distance *= 2) {
      index |= __shfl_xor_sync(~0U, index, distance);
    }
    if (reads && column == 0) {
      ones[row] = static_cast<int>(((rows.first + row) << shape.qubits) - start) + index;
    }
  }
  __syncthreads();
  const int size = rows.count << min(shape.qubits, tile_bits);
  for (int i = threadIdx.x; i < size; i += blockDim.x) {
    StoreOnce(output + start + i, {i == ones[i >> shape.qubits] ? Real{1} : Real{0}, 0});
  }
}

}  // namespace

void Run(const Launch& launch, const Product& family) {
  VisitOutput(launch.shape.output, launch.buffers.output, [&](auto* output) {
    // Neighbouring threads keep two or three low bits, so that their stores are contiguous.
    const int n = launch.shape.qubits;
    if (n <= 3) return RunProduct<0>(launch, family, output);
    if (n <= 5) return RunProduct<2>(launch, family, output);
    if (n == 6) return RunProduct<3>(launch, family, output);
    return RunProduct<4>(launch, family, output);
  });
}

void Run(const Launch& launch, const Basis& family) {
  const Shape& shape = launch.shape;
  const int tile_bits = std::min(shape.output == ScalarType::kComplex64 ? kTileBits : kTileBits - 1,
                                 shape.qubits + kBasisRowBits);
  VisitOutput(shape.output, launch.buffers.output, [&](auto* output) {
    BasisKernel<<<Tiles(shape.rows << shape.qubits, tile_bits), kBasisThreads, 0, launch.stream>>>(
        shape, family, launch.real_input(), output, tile_bits, ReadAhead(launch, tile_bits),
        {launch.buffers.faults});
  });
}

}  // namespace ketstream::kernels::cuda
