#include <cub/block/block_reduce.cuh>

#include "kernels/cuda/families.cuh"
#include "kernels/cuda/gram.h"
#include "kernels/math/gram.h"

namespace ketstream::kernels::cuda {
namespace {

constexpr int kThreadBits = 8;
constexpr int kThreads = 1 << kThreadBits;
// A block takes a square of entries, so that its threads share the rows that they read.
constexpr int kEdgeBits = kThreadBits / 2;
constexpr int kEdge = 1 << kEdgeBits;
constexpr int kUnitPieceBits = 12;

// One block for each row.
template <typename In, typename Feature>
__global__ void UnitRowsKernel(Shape shape, Normalise family, int64_t length, const In* input,
                               Feature* output) {
  using Reduce = cub::BlockReduce<double, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ double total;
  const In* values = input + blockIdx.x * shape.columns;
  const auto sum_squares = [&](double prescale) {
    double sum = 0;
    for (int64_t i = threadIdx.x; i < shape.columns; i += kThreads) {
      sum += Square(Widen(values[i]) * prescale);
    }
    __syncthreads();  // Every thread has read an earlier total.
    sum = Reduce(storage).Sum(sum);
    if (threadIdx.x == 0) total = sum;
    __syncthreads();
    return total;
  };
  WriteUnitRow(shape, family, values, sum_squares, threadIdx.x, kThreads, length,
               output + blockIdx.x * length);
}

// For longer rows, whose norms are known. The grid's second index is the row.
template <typename In, typename Feature>
__global__ void UnitPiecesKernel(Shape shape, Normalise family, int64_t length, const In* input,
                                 const Norm* norms, Feature* output) {
  const Norm norm = norms[blockIdx.y];
  const int64_t start = int64_t{blockIdx.x} << kUnitPieceBits;
  WriteUnitValues(shape, family, input + blockIdx.y * shape.columns, norm.squares, norm.prescale,
                  start + threadIdx.x, kThreads, min(start + (1 << kUnitPieceBits), length),
                  output + blockIdx.y * length);
}

template <typename Factors>
__global__ void BlochKernel(Shape shape, Factors family, int64_t qubits, RealInput input,
                            Bloch* output) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= shape.rows * qubits) return;
  output[i] =
      BlochVector(shape, family, input, i / qubits, static_cast<int>(i % qubits), Unreported());
}

__device__ int Row() { return static_cast<int>(blockIdx.y * kEdge + threadIdx.y); }
__device__ int Column() { return static_cast<int>(blockIdx.x * kEdge + threadIdx.x); }

__global__ void OverlapsKernel(MatrixTile tile, int first, int count) {
  const int row = Row();
  const int column = Column();
  if (row >= tile.rows || column >= tile.columns || (tile.diagonal && column <= row)) return;
  const int64_t length = tile.features.length;
  const double* __restrict a = static_cast<const double*>(tile.left) + row * length;
  const double* __restrict b = static_cast<const double*>(tile.right) + column * length;
  double& sum = static_cast<double*>(tile.sums)[row * tile.columns + column];
  double product = first > 0 ? sum : 1;
  for (int i = first; i < first + count; i += 3) {
    product *= 0.5 + 0.5 * (a[i] * b[i] + a[i + 1] * b[i + 1] + a[i + 2] * b[i + 2]);
  }
  sum = product;
}

template <typename Sum>
__global__ void EntriesKernel(MatrixTile tile, const Sum* sums) {
  if (Row() < tile.rows && Column() < tile.columns) WriteEntry(tile, sums, Row(), Column());
}

dim3 GridOf(const MatrixTile& tile) {
  return {static_cast<unsigned>(Tiles(tile.columns, kEdgeBits)),
          static_cast<unsigned>(Tiles(tile.rows, kEdgeBits))};
}

template <typename In, typename Feature>
void RunUnitRows(const Launch& launch, const Normalise& family, int64_t length, const In* input,
                 Feature* output) {
  const Shape& shape = launch.shape;
  if (shape.columns <= kMaxBlockColumns) {
    UnitRowsKernel<<<shape.rows, kThreads, 0, launch.stream>>>(shape, family, length, input,
                                                               output);
    return;
  }
  const Norm* norms = FindNorms(launch, family);
  const dim3 grid(Tiles(length, kUnitPieceBits), shape.rows);
  UnitPiecesKernel<<<grid, kThreads, 0, launch.stream>>>(shape, family, length, input, norms,
                                                         output);
}

}  // namespace

cudaError_t WriteFeatures(const Plan& plan, const Features& features, const Buffers& buffers,
                          cudaStream_t stream) {
  const Shape& shape = plan.shape;
  if (features.form == Features::Form::kUnitRows) {
    VisitInput(shape.input, buffers.input, [&](const auto* input) {
      VisitFeatures(features.type, buffers.output, [&](auto* output) {
        RunUnitRows({shape, buffers, stream}, std::get<Normalise>(plan.family()), features.length,
                    input, output);
      });
    });
  } else {
    const int64_t qubits = features.length / 3;
    VisitFactors(plan.family(), [&](const auto& family) {
      BlochKernel<<<Tiles(shape.rows * qubits, kThreadBits), kThreads, 0, stream>>>(
          shape, family, qubits, RealInput{buffers.input, shape.input},
          static_cast<Bloch*>(buffers.output));
    });
  }
  return cudaGetLastError();
}

cudaError_t WriteOverlaps(const MatrixTile& tile, int first, int count, cudaStream_t stream) {
  OverlapsKernel<<<GridOf(tile), dim3(kEdge, kEdge), 0, stream>>>(tile, first, count);
  return cudaGetLastError();
}

cudaError_t WriteEntries(const MatrixTile& tile, cudaStream_t stream) {
  VisitFeatures(tile.features.type, tile.sums, [&](const auto* sums) {
    EntriesKernel<<<GridOf(tile), dim3(kEdge, kEdge), 0, stream>>>(tile, sums);
  });
  return cudaGetLastError();
}

}  // namespace ketstream::kernels::cuda
