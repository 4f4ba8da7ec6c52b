// A tile is cut into pieces for the engine's own threads, and OpenBLAS multiplies each on one. So
// --cpu_threads holds for products too, and small batches get their turn beside them.
#include "kernels/cpu/gram.h"

#include <cblas.h>

#include <mutex>
#include <vector>

#include "kernels/cpu/families.h"
#include "kernels/cpu/squares.h"
#include "kernels/math/gram.h"

namespace ketstream::kernels::cpu {
namespace {

using Form = Features::Form;

struct Piece {
  int row;
  int column;
  int rows;
  int columns;
};

// A diagonal tile needs none below its diagonal.
std::vector<Piece> PiecesOf(const Tile& tile, int edge) {
  std::vector<Piece> pieces;
  for (int row = 0; row < tile.rows; row += edge) {
    for (int column = tile.diagonal ? row : 0; column < tile.columns; column += edge) {
      pieces.push_back(
          {row, column, std::min(edge, tile.rows - row), std::min(edge, tile.columns - column)});
    }
  }
  return pieces;
}

// In BLAS's column-major terms the sums are right^H left, and their upper half is the lower one.
template <typename Feature>
void Multiply(const Tile& tile, const Piece& piece, int slice, Feature* sums) {
  const auto length = static_cast<int>(tile.features.length);
  const int depth = length / tile.slices;
  const auto* left =
      static_cast<const Feature*>(tile.left) + int64_t{piece.row} * length + slice * depth;
  const auto* right =
      static_cast<const Feature*>(tile.right) + int64_t{piece.column} * length + slice * depth;
  sums += slice * tile.size() + piece.row * tile.columns + piece.column;
  const auto run = [&](auto herk, auto gemm, auto one, auto zero) {
    if (tile.diagonal && piece.row == piece.column) {
      herk(CblasColMajor, CblasLower, CblasConjTrans, piece.rows, depth, 1, left, length, 0, sums,
           tile.columns);
    } else {
      gemm(CblasColMajor, CblasConjTrans, CblasNoTrans, piece.columns, piece.rows, depth, one,
           right, length, left, length, zero, sums, tile.columns);
    }
  };
  if constexpr (std::is_same_v<Feature, float>) {
    run(cblas_ssyrk, cblas_sgemm, 1, 0);
  } else if constexpr (std::is_same_v<Feature, double>) {
    run(cblas_dsyrk, cblas_dgemm, 1, 0);
  } else {
    const Feature one = {1, 0};
    const Feature zero = {0, 0};
    if constexpr (std::is_same_v<Feature, Complex<float>>) {
      run(cblas_cherk, cblas_cgemm, &one, &zero);
    } else {
      run(cblas_zherk, cblas_zgemm, &one, &zero);
    }
  }
}

constexpr int kBlochEdge = 64;

// A few qubits of the piece's columns at a time are transposed, so that vectors run along a row.
void MultiplyOverlaps(const Tile& tile, const Piece& piece) {
  constexpr int kQubits = 16;
  using Lanes = std::array<double, kBlochEdge>;
  const auto qubits = static_cast<int>(tile.features.length / 3);
  const Bloch* left = static_cast<const Bloch*>(tile.left) + int64_t{piece.row} * qubits;
  const Bloch* right = static_cast<const Bloch*>(tile.right) + int64_t{piece.column} * qubits;
  std::array<Lanes, kBlochEdge> products;
  for (Lanes& row : products) row.fill(1);
  std::array<std::array<Lanes, 3>, kQubits> halves = {};
  for (int first = 0; first < qubits; first += kQubits) {
    const int count = std::min(kQubits, qubits - first);
    for (int j = 0; j < piece.columns; ++j) {
      for (int q = 0; q < count; ++q) {
        for (int axis = 0; axis < 3; ++axis)
          halves[q][axis][j] = right[j * qubits + first + q][axis] / 2;
      }
    }
    for (int i = 0; i < piece.rows; ++i) {
      Lanes product = products[i];
      for (int q = 0; q < count; ++q) {
        const auto [x, y, z] = left[i * qubits + first + q];
        const std::array<Lanes, 3>& other = halves[q];
        for (int j = 0; j < kBlochEdge; ++j) {
          product[j] *= 0.5 + (x * other[0][j] + y * other[1][j] + z * other[2][j]);
        }
      }
      // Arithmetic on subnormal numbers is a hundred times slower.
      for (int j = 0; j < kBlochEdge; ++j)
        products[i][j] = std::fabs(product[j]) < 1e-280 ? 0 : product[j];
    }
  }
  double* sums = static_cast<double*>(tile.sums) + piece.row * tile.columns + piece.column;
  for (int i = 0; i < piece.rows; ++i) {
    std::copy_n(products[i].begin(), piece.columns, sums + i * tile.columns);
  }
}

template <typename In, typename Feature>
void WriteUnitRows(const Plan& plan, int64_t length, const In* input, Feature* output,
                   ThreadPool& pool) {
  const Shape& shape = plan.shape;
  ParallelFor(pool, shape.rows, std::bit_width(static_cast<uint64_t>(length)), [&](int64_t row) {
    const In* values = input + row * shape.columns;
    const auto sum = [&](double prescale) { return SumSquares(values, shape.columns, prescale); };
    WriteUnitRow(shape, std::get<Normalise>(plan.recipe()), values, sum, 0, 1, length,
                 output + row * length);
  });
}

}  // namespace

void WriteFeatures(const Plan& plan, const Features& features, const void* input, void* output,
                   ThreadPool& pool) {
  const Shape& shape = plan.shape;
  if (features.form == Form::kStates) {
    Encode(plan, input, output, pool);
  } else if (features.form == Form::kUnitRows) {
    VisitInput(shape.input, input, [&](const auto* values) {
      VisitFeatures(features.type, output,
                    [&](auto* rows) { WriteUnitRows(plan, features.length, values, rows, pool); });
    });
  } else {
    const int64_t qubits = features.length / 3;
    VisitFactors(plan.recipe(), [&](const auto& recipe) {
      ParallelFor(pool, shape.rows * qubits, 4, [&](int64_t i) {
        static_cast<Bloch*>(output)[i] =
            BlochVector(shape, recipe, {input, shape.input}, i / qubits,
                        static_cast<int>(i % qubits), Unreported());
      });
    });
  }
}

void WriteTile(const Tile& tile, ThreadPool& pool) {
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);

  const bool is_bloch = tile.features.form == Form::kBlochVectors;
  // Larger pieces are more efficient, but there must be enough for many threads.
  const int blas_edge = pool.threads() > 4 ? 128 : 256;
  const std::vector<Piece> pieces = PiecesOf(tile, is_bloch ? kBlochEdge : blas_edge);
  VisitFeatures(tile.features.type, tile.sums, [&](auto* sums) {
    pool.ForEach(std::ssize(pieces) * tile.slices, [&](int64_t i) {
      const Piece& piece = pieces[i / tile.slices];
      if (is_bloch) return Vectorised([&] { MultiplyOverlaps(tile, piece); });
      Multiply(tile, piece, static_cast<int>(i % tile.slices), sums);
    });
    ParallelFor(pool, tile.rows, 10, [&](int64_t row) {
      const Tile own = tile;  // No store can change a copy, so its fields stay in registers.
      for (int column = 0; column < own.columns; ++column) {
        WriteEntry(own, sums, static_cast<int>(row), column);
      }
    });
  });
}

}  // namespace ketstream::kernels::cpu
