// The overlaps of chains on the CPU. Each lane of a vector has a column of the tile.
#include "kernels/compiler/chain_code.h"
#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

constexpr int kColumns = 4;
using Lanes = double __attribute__((vector_size(kColumns * sizeof(double))));

// Fewer for a wide bond, so that a piece's overlaps stay in the cache.
constexpr int RowsInPiece(int bond) { return bond > 4 ? 4 : 16; }

// Takes a piece's overlaps from qubit `begin` up to `end`. Meanwhile they are in the tile's sums.
template <int kBond>
void Contract(const MatrixTile& tile, const Piece& piece, int begin, int end) {
  constexpr int kSize = kBond * kBond;
  const auto site = [&](const void* rows, int64_t row, int64_t qubit) {
    return static_cast<const Complex<double>*>(rows) + row * tile.features.length +
           qubit * 2 * kSize;
  };
  std::array<chain::Overlaps<kBond, Lanes>, RowsInPiece(kBond)> overlaps = {};
  const auto for_sums = [&](auto visit) {
    for (int k = 0; k < kSize; ++k) {
      for (int i = 0; i < piece.rows; ++i) {
        auto* sums = static_cast<Complex<double>*>(tile.sums) + k * tile.size() +
                     (piece.row + i) * tile.columns + piece.column;
        for (int lane = 0; lane < piece.columns; ++lane) visit(sums[lane], overlaps[i][k], lane);
      }
    }
  };
  if (begin == 0) {
    for (auto& own : overlaps) own[0].re += 1;
  } else {
    for_sums([](const Complex<double>& sum, Complex<Lanes>& own, int lane) {
      // Arithmetic on subnormal numbers is a hundred times slower.
      own.re[lane] = std::fabs(sum.re) < 1e-180 ? 0 : sum.re;
      own.im[lane] = std::fabs(sum.im) < 1e-180 ? 0 : sum.im;
    });
  }
  std::array<Complex<Lanes>, 2 * kSize> right = {};
  for (int qubit = begin; qubit < end; ++qubit) {
    for (int lane = 0; lane < piece.columns; ++lane) {
      const Complex<double>* own = site(tile.right, piece.column + lane, qubit);
      for (int k = 0; k < 2 * kSize; ++k) {
        right[k].re[lane] = own[k].re;
        right[k].im[lane] = own[k].im;
      }
    }
    for (int i = 0; i < piece.rows; ++i)
      chain::Advance<kBond>(overlaps[i], site(tile.left, piece.row + i, qubit), right.data());
  }
  for_sums([](Complex<double>& sum, const Complex<Lanes>& own, int lane) {
    sum = {own.re[lane], own.im[lane]};
  });
}

}  // namespace

Loop SumChains(const MatrixTile& tile, ThreadPool& pool) {
  const int bond = tile.features.bond;
  const auto qubits = static_cast<int>(tile.features.length / (2 * bond * bond));
  auto pieces = std::make_shared<std::vector<Piece>>(PiecesOf(tile, RowsInPiece(bond), kColumns));
  constexpr double kFlopsInNanosecond = 20;
  const double each =
      (pieces->front().rows + 1) * kColumns * 32.0 * bond * bond * bond / kFlopsInNanosecond;
  const int unit = std::min({qubits, 256, static_cast<int>(4e6 / each)});
  return Repeat(CeilDiv(qubits, unit), [=, &pool](int64_t number) {
    const int begin = static_cast<int>(number) * unit;
    return Only(
        Parallel(pool, std::ssize(*pieces), each * unit, [=](int64_t i, Reporter /*report*/) {
          chain::VisitBond(bond, [&](auto constant) {
            Contract<constant.value>(tile, (*pieces)[i], begin, std::min(begin + unit, qubits));
          });
        }));
  });
}

}  // namespace ketstream::kernels::cpu
