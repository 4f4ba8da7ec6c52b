// A tile is cut into pieces for the engine's own threads, and OpenBLAS multiplies each on one. So
// --cpu_threads holds for products too, and small batches get their turn beside them.
#include "kernels/math/gram.h"

#include <cblas.h>

#include <mutex>

#include "kernels/cpu/long_row.h"

namespace ketstream::kernels::cpu {
namespace {

using Form = Features::Form;

// Adds the products of `depth` features from the slice's `done`th on. In BLAS's column-major terms
// the sums are right^H left, and their upper half is the lower one.
template <typename Feature>
void Multiply(const MatrixTile& tile, const Piece& piece, int slice, int done, int depth,
              Feature* sums) {
  const auto length = static_cast<int>(tile.features.length);
  const int first = slice * (length / tile.slices) + done;
  const auto* left = static_cast<const Feature*>(tile.left) + int64_t{piece.row} * length + first;
  const auto* right =
      static_cast<const Feature*>(tile.right) + int64_t{piece.column} * length + first;
  const float kept = done > 0 ? 1 : 0;
  sums += slice * tile.size() + piece.row * tile.columns + piece.column;
  const auto run = [&](auto herk, auto gemm, auto one, auto factor) {
    if (tile.diagonal && piece.row == piece.column) {
      herk(CblasColMajor, CblasLower, CblasConjTrans, piece.rows, depth, 1, left, length, kept,
           sums, tile.columns);
    } else {
      gemm(CblasColMajor, CblasConjTrans, CblasNoTrans, piece.columns, piece.rows, depth, one,
           right, length, left, length, factor, sums, tile.columns);
    }
  };
  if constexpr (std::is_same_v<Feature, float>) {
    run(cblas_ssyrk, cblas_sgemm, 1, kept);
  } else if constexpr (std::is_same_v<Feature, double>) {
    run(cblas_dsyrk, cblas_dgemm, 1, kept);
  } else {
    const Feature one = {1, 0};
    const Feature factor = {kept, 0};
    if constexpr (std::is_same_v<Feature, Complex<float>>) {
      run(cblas_cherk, cblas_cgemm, &one, &factor);
    } else {
      run(cblas_zherk, cblas_zgemm, &one, &factor);
    }
  }
}

constexpr int kBlochEdge = 64;

// A few qubits of the piece's columns at a time are transposed, so that vectors run along a row.
void MultiplyOverlaps(const MatrixTile& tile, const Piece& piece) {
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
Loop WriteUnitRows(const Launch& launch, int64_t length, const In* input, Feature* output) {
  const Shape& shape = launch.shape();
  const auto& family = std::get<Normalise>(launch.plan.family());
  if (shape.columns <= 1 << kCachedQubits) {
    const auto write = [=](int64_t row, Reporter /*report*/) {
      const In* values = input + row * shape.columns;
      const auto sum = [&](double prescale) { return SumSquares(values, shape.columns, prescale); };
      WriteUnitRow(shape, family, values, sum, 0, 1, length, output + row * length);
    };
    return Parallel(*launch.pool, shape.rows,
                    20 + 2 * kValueNanoseconds * static_cast<double>(length), write);
  }
  return Repeat(shape.rows, [=, norm = std::make_shared<RowNorm>(shape)](int64_t row) {
    const auto write = [=](int64_t piece, Reporter /*report*/) {
      WriteUnitValues(shape, family, input + row * shape.columns, norm->squares, norm->prescale,
                      piece * kPiece, 1, std::min((piece + 1) * kPiece, length),
                      output + row * length);
    };
    Loops loops = FindNorm(launch, input, row, norm);
    loops.push_back(
        Parallel(*launch.pool, (length + kPiece - 1) / kPiece, kValueNanoseconds * kPiece, write));
    return loops;
  });
}

Loop SumOverlaps(const MatrixTile& tile, ThreadPool& pool) {
  const std::vector<Piece> pieces = PiecesOf(tile, kBlochEdge, kBlochEdge);
  // A qubit's three features take a row of a piece about 25 ns.
  const auto nanoseconds = static_cast<double>(8 * pieces[0].rows * (tile.features.length + 8));
  return Parallel(pool, std::ssize(pieces), nanoseconds,
                  [=](int64_t i, Reporter /*report*/) { MultiplyOverlaps(tile, pieces[i]); });
}

// The products go in rounds of a few milliseconds a piece. BLAS cuts them at least as short itself.
template <typename Feature>
Loop SumProducts(const MatrixTile& tile, Feature* sums, ThreadPool& pool) {
  static std::once_flag once;
  std::call_once(once, openblas_set_num_threads, 1);
  // Larger pieces are more efficient, but there must be enough for many threads.
  const int edge = pool.threads() > 4 ? 128 : 256;
  const std::vector<Piece> pieces = PiecesOf(tile, edge, edge);
  // A thin piece waits for memory instead, as if it had 16 more rows and columns.
  const int64_t entries = int64_t{pieces[0].rows + 16} * (pieces[0].columns + 16);
  constexpr double kFlopsInNanosecond = 40;
  const double each =
      FlopsOf({.type = tile.features.type, .length = 1}, entries) / kFlopsInNanosecond;
  const auto depth = static_cast<int>(tile.features.length / tile.slices);
  const int round =
      std::min(depth, static_cast<int>(std::bit_floor(static_cast<uint32_t>(8e6 / each))));
  return Repeat((depth - 1) / round + 1, [=, &pool](int64_t number) {
    const int done = static_cast<int>(number) * round;
    return Loops{Parallel(
        pool, std::ssize(pieces) * tile.slices, each * round, [=](int64_t i, Reporter /*report*/) {
          Multiply(tile, pieces[i / tile.slices], static_cast<int>(i % tile.slices), done,
                   std::min(round, depth - done), sums);
        })};
  });
}

}  // namespace

Loops Backend::WriteFeatures(const Plan& plan, const Features& features,
                             const Arrays& arrays) const {
  if (features.form == Form::kStates) return WriteStates(plan, arrays);
  const Shape& shape = plan.shape;
  const Launch launch = {plan, arrays.input, arrays.output, &pool_};
  if (features.form == Form::kUnitRows) {
    return {VisitInput(shape.input, launch.input, [&](const auto* values) {
      return VisitFeatures(features.type, launch.output, [&](auto* rows) {
        return WriteUnitRows(launch, features.length, values, rows);
      });
    })};
  }
  const int64_t qubits = features.length / 3;
  return {VisitFactors(plan.family(), [&](const auto& family) {
    return Parallel(pool_, shape.rows * qubits, FactorNanoseconds(family),
                    [=](int64_t i, Reporter /*report*/) {
                      static_cast<Bloch*>(launch.output)[i] =
                          BlochVector(shape, family, launch.real_input(), i / qubits,
                                      static_cast<int>(i % qubits), Unreported());
                    });
  })};
}

Loops Backend::WriteTile(const MatrixTile& tile) const {
  return VisitFeatures(tile.features.type, tile.sums, [&](auto* sums) {
    const auto write_row = [=](int64_t row, Reporter /*report*/) {
      const MatrixTile own = tile;  // No store can change a copy, so its fields stay in registers.
      for (int column = 0; column < own.columns; ++column) {
        WriteEntry(own, sums, static_cast<int>(row), column);
      }
    };
    const auto add_up = [&] {
      if (tile.features.form == Form::kBlochVectors) return SumOverlaps(tile, pool_);
      return tile.features.form == Form::kChain ? SumChains(tile, pool_)
                                                : SumProducts(tile, sums, pool_);
    };
    return Loops{add_up(), Parallel(pool_, tile.rows, 2.0 * tile.columns * tile.slices, write_row)};
  });
}

}  // namespace ketstream::kernels::cpu
