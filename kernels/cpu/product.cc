// The product family on the CPU. A tile is the outer product of two short tables, one for its low
// bits and one for the rest, so an amplitude costs one multiplication.
#include <array>

#include "kernels/cpu/families.h"
#include "kernels/math/factors.h"

namespace ketstream::kernels::cpu {
namespace {

constexpr int kTableBits = 7;
constexpr int kTileBits = 2 * kTableBits;

template <typename Real>
using Table = std::array<Complex<Real>, 1 << kTableBits>;

// `first` times the tensor product of `count` factors.
template <typename Real>
void FillTable(Complex<Real> first, const Qubit<Real>* factors, int count, Table<Real>& table) {
  table[0] = first;
  for (int bit = 0; bit < count; ++bit) {
    const int size = 1 << bit;
    for (int i = 0; i < size; ++i) {
      table[size + i] = table[i] * factors[bit][1];
      table[i] = table[i] * factors[bit][0];
    }
  }
}

template <typename Real>
void WriteTile(const Launch& launch, const Product& family, int tile_bits, int64_t start,
               Complex<Real>* output, Reporter report) {
  const int n = launch.shape().qubits;
  std::array<Qubit<Real>, kMaxQubits> factors;
  Complex<Real> fixed = {1, 0};
  for (int bit = 0; bit < n; ++bit) {
    factors[bit] =
        FactorOf<Real>(launch.shape(), family, launch.real_input(), start >> n, bit, report);
    if (bit >= tile_bits) fixed = fixed * factors[bit][start >> bit & 1];
  }
  const int low_bits = std::min(tile_bits, kTableBits);
  Table<Real> low;
  Table<Real> high;
  FillTable<Real>({1, 0}, factors.data(), low_bits, low);
  FillTable(fixed, factors.data() + low_bits, tile_bits - low_bits, high);
  for (int i = 0; i < 1 << (tile_bits - low_bits); ++i) {
    Complex<Real>* __restrict run = output + start + (i << low_bits);
    for (int j = 0; j < 1 << low_bits; ++j) run[j] = low[j] * high[i];
  }
}

template <typename Real>
void WriteTile(const Launch& launch, const Basis& family, int tile_bits, int64_t start,
               Complex<Real>* output, Reporter report) {
  const Shape& shape = launch.shape();
  std::fill_n(output + start, 1 << tile_bits, Complex<Real>{});
  const int64_t row = start >> shape.qubits;
  int64_t index = row << shape.qubits;
  for (int column = 0; column < shape.columns; ++column) {
    index |= BasisBits(shape, family, launch.real_input(), row, column, report);
  }
  if (index >> tile_bits == start >> tile_bits) output[index] = {1, 0};
}

template <typename Factors>
Loop ForEachTile(const Launch& launch, const Factors& family) {
  const Shape& shape = launch.shape();
  const int tile_bits = std::min(shape.qubits, kTileBits);
  return VisitOutput(shape.output, launch.output, [&](auto* output) {
    return Parallel(*launch.pool, shape.rows << (shape.qubits - tile_bits),
                    (1 << tile_bits) + shape.qubits * FactorNanoseconds(family),
                    [=](int64_t tile, Reporter report) {
                      WriteTile(launch, family, tile_bits, tile << tile_bits, output, report);
                    });
  });
}

}  // namespace

Loop LoopOf(const Launch& launch, const Product& family) { return ForEachTile(launch, family); }

Loop LoopOf(const Launch& launch, const Basis& family) { return ForEachTile(launch, family); }

}  // namespace ketstream::kernels::cpu
