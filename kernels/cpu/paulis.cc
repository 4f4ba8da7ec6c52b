// An amplitude's index is cut in three, and so are a term's flips and signs:
//
//   | the block | the vector within the block, 3 bits | the amplitude within the vector, 1 bit |
//
// Terms with the same flips stand together, and share one reading of the other block.
#include "kernels/cpu/paulis.h"

#include <cstring>

#include "kernels/cpu/families.h"

namespace ketstream::kernels::cpu {
namespace {

// The real and imaginary parts of two amplitudes. Single precision is widened on loading.
using Pair = double __attribute__((vector_size(4 * sizeof(double))));
using SinglePair = float __attribute__((vector_size(4 * sizeof(float))));
constexpr uint32_t kPairs = 8;
constexpr uint32_t kBlockAmplitudes = 2 * kPairs;
using Block = std::array<Pair, kPairs>;

// (-1)^parity(signs & pair), by the signs and the pair.
constexpr auto kSigns = [] {
  std::array<std::array<double, kPairs>, kPairs> all = {};
  for (uint32_t i = 0; i < kPairs * kPairs; ++i)
    all.at(i / kPairs).at(i % kPairs) = std::popcount(i / kPairs & i % kPairs) % 2 == 0 ? 1 : -1;
  return all;
}();

template <typename Real>
Pair Load(const Complex<Real>* at) {
  std::conditional_t<sizeof(Real) == sizeof(double), Pair, SinglePair> own;
  std::memcpy(&own, at, sizeof(own));
  return __builtin_convertvector(own, Pair);
}

template <typename Real>
void Store(Pair pair, Complex<Real>* at) {
  using Own = std::conditional_t<sizeof(Real) == sizeof(double), Pair, SinglePair>;
  const Own own = __builtin_convertvector(pair, Own);
  std::memcpy(at, &own, sizeof(own));
}

// A term, ready for the loop over blocks.
struct alignas(sizeof(Pair)) Decoded {
  // The coefficient for each of a vector's numbers, and its negative. It has the sign that a
  // product with i gives to a real part.
  std::array<Pair, 2> coefficients;
  const double* pair_signs;
  uint32_t signs;
  uint32_t output;

  Pair For(uint32_t block) const { return coefficients[circuit::IsOdd(block & signs) ? 1 : 0]; }
};

// Without wide vectors the compiler would give a Pair less alignment than those need.
struct alignas(sizeof(Pair)) Total {
  Pair sum;
};

// The terms that move amplitudes alike.
struct Move {
  uint32_t flips;
  bool imaginary;
  std::span<const Decoded> terms;
};

class Tile {
 public:
  // `scale_of(term, row)` multiplies a term's coefficient.
  template <typename ScaleOf>
  Tile(const OnStates& on, int64_t number, ScaleOf scale_of)
      : bits_(std::min(on.qubits, +circuit::kTileBits)),
        row_(number >> (on.qubits - bits_)),
        begin_((number << bits_) - (row_ << on.qubits)) {
    terms_.reserve(on.count);
    for (int t = 0; t < on.count; ++t) {
      const PauliTerm& term = on.terms[t];
      const double first = term.coefficient * scale_of(term, row_);
      const double second = (term.signs & 1U) != 0 ? -first : first;
      const double real = term.imaginary ? -1 : 1;
      const Pair own = {real * first, first, real * second, second};
      terms_.push_back({{own, -own},
                        kSigns[term.signs / 2 % kPairs].data(),
                        term.signs,
                        term.observable - on.terms->observable});
      if (t == 0 || !term.MovesAs(on.terms[t - 1]))
        moves_.push_back({term.flips, term.imaginary, {&terms_.back(), 0}});
      moves_.back().terms = {moves_.back().terms.data(), &terms_.back() + 1};
    }
  }

  int64_t row() const { return row_; }
  uint32_t begin() const { return begin_; }
  uint32_t end() const { return begin_ + (1U << bits_); }
  std::span<const Move> moves() const { return moves_; }

 private:
  const int bits_;
  const int64_t row_;
  const uint32_t begin_;
  std::vector<Decoded> terms_;
  std::vector<Move> moves_;
};

// The amplitudes that the move brings to a block, with the parts swapped if it is imaginary.
template <typename Real>
Block Moved(const Complex<Real>* state, uint32_t block, const Move& move) {
  using Lanes = int32_t __attribute__((vector_size(sizeof(Pair))));
  const int swaps = static_cast<int>(move.flips % 2 * 4 + (move.imaginary ? 2 : 0));
  const Lanes order = Lanes{0, 1, 2, 3, 4, 5, 6, 7} ^ swaps;
  Block moved;
#pragma GCC unroll 8
  for (uint32_t k = 0; k < kPairs; ++k) {
    const auto halves =
        __builtin_bit_cast(Lanes, Load(state + ((block + 2 * k) ^ (move.flips & ~1U))));
#ifdef __clang__
    moved[k] = __builtin_bit_cast(Pair, __builtin_shufflevector(halves, order));
#else
    moved[k] = __builtin_bit_cast(Pair, __builtin_shuffle(halves, order));
#endif
  }
  return moved;
}

template <typename Real>
void MeasureBlocks(const Tile& tile, const Complex<Real>* state, std::span<Total> totals) {
  for (uint32_t block = tile.begin(); block < tile.end(); block += kBlockAmplitudes) {
    for (const Move& move : tile.moves()) {
      // A Pauli string is Hermitian, so two blocks that it swaps give the same sum.
      const uint32_t within =
          move.flips % (1U << circuit::kTileBits) / kBlockAmplitudes * kBlockAmplitudes;
      if ((block & within & -within) != 0) continue;
      Block products = Moved(state, block, move);
#pragma GCC unroll 8
      for (uint32_t k = 0; k < kPairs; ++k) products[k] *= Load(state + block + 2 * k);
      for (const Decoded& term : move.terms) {
        Pair even = products[0];
        Pair odd = products[1] * term.pair_signs[1];
#pragma GCC unroll 4
        for (uint32_t k = 2; k < kPairs; k += 2) {
          even += products[k] * term.pair_signs[k];
          odd += products[k + 1] * term.pair_signs[k + 1];
        }
        totals[term.output].sum += (even + odd) * (term.For(block) * (within != 0 ? 2.0 : 1.0));
      }
    }
  }
}

template <typename Real>
void ObserveBlocks(const Tile& tile, const Complex<Real>* state, bool adds, Complex<Real>* out) {
  for (uint32_t block = tile.begin(); block < tile.end(); block += kBlockAmplitudes) {
    Block sums;
#pragma GCC unroll 8
    for (uint32_t k = 0; k < kPairs; ++k) sums[k] = adds ? Load(out + block + 2 * k) : Pair{};
    for (const Move& move : tile.moves()) {
      Block factors;
#pragma GCC unroll 8
      for (Pair& each : factors) each = Pair{};
      for (const Decoded& term : move.terms) {
        const Pair own = term.For(block);
#pragma GCC unroll 8
        for (uint32_t k = 0; k < kPairs; ++k) factors[k] += own * term.pair_signs[k];
      }
      const Block moved = Moved(state, block, move);
#pragma GCC unroll 8
      for (uint32_t k = 0; k < kPairs; ++k) sums[k] += factors[k] * moved[k];
    }
#pragma GCC unroll 8
    for (uint32_t k = 0; k < kPairs; ++k) Store(sums[k], out + block + 2 * k);
  }
}

}  // namespace

void MeasureTile(const Measure& job, int64_t tile) {
  const Tile own(job.on, tile, [](const PauliTerm& /*term*/, int64_t /*row*/) { return 1.0; });
  std::vector<Total> totals(job.partial_sums.outputs);
  VisitOutput(job.on.states.type, job.on.states.data, [&](const auto* states) {
    Vectorised([&] { MeasureBlocks(own, states + (own.row() << job.on.qubits), totals); });
  });
  int64_t next = tile * job.partial_sums.outputs;
  for (const auto& [each] : totals)
    job.partial_sums.first[next++] = (each[0] + each[1]) + (each[2] + each[3]);
}

void ObserveTile(const Observe& job, int64_t tile) {
  VisitOutput(job.on.states.type, job.out, [&]<typename Real>(Complex<Real>* out) {
    const Tile own(job.on, tile, [&](const PauliTerm& term, int64_t row) {
      return 2 * job.scales.Of(row) *
             static_cast<const Real*>(job.weights)[row * job.observables + term.observable];
    });
    const int64_t first = own.row() << job.on.qubits;
    const auto* states = static_cast<const Complex<Real>*>(job.on.states.data);
    Vectorised([&] { ObserveBlocks(own, states + first, job.adds, out + first); });
  });
}

}  // namespace ketstream::kernels::cpu
