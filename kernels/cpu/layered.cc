// The layered family on the CPU. As on a GPU, D and the low bits' butterflies are applied to a tile
// at a time, and the high bits' in strided passes. Unlike there, only the angles are extended a bit
// at a time, and each gets its own phasor: in wide vectors, that is as cheap as complex products.
#include <array>

#include "kernels/cpu/families.h"
#include "kernels/cpu/hadamard.h"
#include "kernels/math/phase.h"

namespace ketstream::kernels::cpu {
namespace {

// A tile, its angles and its phasors stay in the second cache of any current processor.
constexpr int kTileBits = 11;
// A strided pass takes this many bits, in runs of 2^kRunBits amplitudes.
constexpr int kPassBits = 6;
constexpr int kRunBits = 8;

// A long row's D is applied this many tiles at a time, which share the reading of its terms.
constexpr int kChunkBits = 5;
// For one amplitude: its phasor, and one bit's butterfly.
constexpr double kPhasorNanoseconds = 2.5;
constexpr double kButterflyNanoseconds = 0.12;

// One piece of the strided pass that transforms the bits from `low` up.
template <typename Real>
void TransformPiece(Complex<Real>* state, int low, int bits, int64_t piece) {
  const int64_t stride = int64_t{1} << low;
  const int64_t offset = piece << kRunBits;
  TransformRuns(state + (offset >> low << (low + bits)) + (offset & (stride - 1)), bits, stride,
                1 << kRunBits);
}

template <typename Real>
class Row {
 public:
  Row(const Launch& launch, const Layered& family, Real scale, int64_t row, Complex<Real>* output,
      Reporter report)
      : family_(family),
        n_(launch.shape().qubits),
        tile_bits_(std::min(n_, kTileBits)),
        scale_(scale),
        state_(output + (row << n_)) {
    for (int a = 0; a < n_; ++a) {
      for (int b = 0; b <= a; ++b) {
        terms_[a][b] = TermOf<Real>(n_, launch.shape().columns, family, launch.real_input(), row, a,
                                    b, report);
        terms_[b][a] = terms_[a][b];
      }
    }
  }

  // For a state of one tile, whose D is computed once for all repetitions.
  void RunShort() const {
    Diagonal(0, state_);
    if (family_.reps > 1) {
      Tile diagonal;
      std::copy_n(state_, 1 << n_, diagonal.begin());
      for (int rep = 1; rep < family_.reps; ++rep) {
        Transform(state_, n_);
        Multiply(diagonal, state_);
      }
    }
    if (family_.final_hadamard) Transform(state_, n_);
  }

  // One repetition's D, and the low bits of the transform that follows it.
  void RunTiles(int rep, int64_t first, int64_t count) const {
    for (int64_t tile = first; tile < first + count; ++tile) {
      const auto start = static_cast<uint32_t>(tile << kTileBits);
      Tile diagonal;
      Diagonal(start, rep == 0 ? state_ + start : diagonal.data());
      if (rep > 0) Multiply(diagonal, state_ + start);
      if (rep < family_.transforms()) Transform(state_ + start, kTileBits);
    }
  }

  // For a state of several tiles that stays in the cache, and needs one strided pass.
  void RunRepetition(int rep) const {
    static_assert(kCachedQubits <= kTileBits + kPassBits);
    RunTiles(rep, 0, 1 << (n_ - kTileBits));
    for (int piece = 0; rep < family_.transforms() && piece < 1 << (kTileBits - kRunBits);
         ++piece) {
      TransformPiece(state_, kTileBits, n_ - kTileBits, piece);
    }
  }

 private:
  using Angle = Turns<Real>;
  using Tile = std::array<Complex<Real>, 1 << kTileBits>;

  // Writes the scaled D of the tile that begins at index `start`.
  void Diagonal(uint32_t start, Complex<Real>* __restrict out) const {
    std::array<Angle, 1 << kTileBits> angles;
    std::array<Angle, kMaxQubits> linear;
    angles[0] = 0;
    for (int bit = 0; bit < n_; ++bit) {
      const BitPhase<Angle> phase =
          PhaseOfBit(family_, terms_[bit].data(), n_, bit, tile_bits_, start >> tile_bits_);
      angles[0] += phase.constant;
      linear[bit] = phase.linear;
    }
    for (int bit = 0; bit < tile_bits_; ++bit) {
      // What setting `bit` adds, for each value of the bits below it.
      Angle* upper = angles.data() + (1 << bit);
      upper[0] = linear[bit];
      for (int below = 0; below < bit; ++below) {
        const Angle step = QuadraticScale<Angle>(family_) * terms_[bit][below];
        Add(upper, 1 << below, [&](int /*i*/) { return step; }, upper + (1 << below));
      }
      Add(angles.data(), 1 << bit, [&](int i) { return upper[i]; }, upper);
    }
    const Real scale = scale_;
    for (int i = 0; i < 1 << tile_bits_; ++i) out[i] = Phasor<Real>(angles[i]) * scale;
  }

  template <typename Addend>
  static void Add(const Angle* from, int count, Addend addend, Angle* to) {
#pragma GCC ivdep
    for (int i = 0; i < count; ++i) to[i] = from[i] + addend(i);
  }

  void Multiply(const Tile& diagonal, Complex<Real>* __restrict tile) const {
    for (int i = 0; i < 1 << tile_bits_; ++i) tile[i] = tile[i] * diagonal[i];
  }

  const Layered& family_;
  int n_;
  int tile_bits_;
  Real scale_;
  Complex<Real>* state_;
  std::array<std::array<Angle, kMaxQubits>, kMaxQubits> terms_;
};

template <typename Real>
class Rows {
 public:
  Rows(Launch launch, const Layered& family, Complex<Real>* output)
      : launch_(std::move(launch)),
        family_(family),
        n_(launch_.shape().qubits),
        scale_(static_cast<Real>(LayerScale(family, n_))),
        output_(output) {}

  Loop All() const {
    if (n_ <= kTileBits) return Short();
    if (n_ <= kCachedQubits) return Cached();
    return Repeat(launch_.shape().rows, [*this](int64_t row) { return Long(row); });
  }

 private:
  Row<Real> At(int64_t row, Reporter report) const {
    return {launch_, family_, scale_, row, output_, report};
  }

  Loop Short() const {
    const double amplitude = kPhasorNanoseconds + family_.transforms() * n_ * kButterflyNanoseconds;
    return Parallel(*launch_.pool, launch_.shape().rows, amplitude * (1 << n_) + 8 * n_ * (n_ + 4),
                    [*this](int64_t row, Reporter report) { At(row, report).RunShort(); });
  }

  // A thread takes a row through as many repetitions as make a few milliseconds.
  Loop Cached() const {
    const int butterflies = family_.transforms() > 0 ? n_ : 0;
    const double each = (kPhasorNanoseconds + butterflies * kButterflyNanoseconds) * (1 << n_);
    const int count = std::min(family_.reps, static_cast<int>(4e6 / each));
    return Repeat((family_.reps - 1) / count + 1, [*this, each, count](int64_t round) {
      const int first = static_cast<int>(round) * count;
      const int end = first + std::min(count, family_.reps - first);
      return Loops{Parallel(*launch_.pool, launch_.shape().rows, each * count,
                            [*this, first, end](int64_t index, Reporter report) {
                              const Row<Real> row = At(index, report);
                              for (int rep = first; rep < end; ++rep) row.RunRepetition(rep);
                            })};
    });
  }

  Loops Long(int64_t row) const {
    const auto repetition = [*this, row](int64_t number) {
      const auto rep = static_cast<int>(number);
      constexpr double kAmplitude = kPhasorNanoseconds + kTileBits * kButterflyNanoseconds;
      // There are still enough chunks for many threads in the shortest of these rows.
      const int chunk_bits = std::min(kChunkBits, n_ - kTileBits - 4);
      Loops loops = {Parallel(*launch_.pool, int64_t{1} << (n_ - kTileBits - chunk_bits),
                              kAmplitude * (1 << (kTileBits + chunk_bits)),
                              [*this, row, rep, chunk_bits](int64_t chunk, Reporter report) {
                                At(row, report).RunTiles(rep, chunk << chunk_bits, 1 << chunk_bits);
                              })};
      for (int low = kTileBits; rep < family_.transforms() && low < n_; low += kPassBits) {
        const int bits = std::min(kPassBits, n_ - low);
        loops.push_back(Parallel(
            *launch_.pool, int64_t{1} << (n_ - bits - kRunBits), 2 << (bits + kRunBits),
            [state = output_ + (row << n_), low, bits](int64_t piece, Reporter /*report*/) {
              TransformPiece(state, low, bits, piece);
            }));
      }
      return loops;
    };
    Loops loops = family_.final_hadamard ? Loops() : repetition(family_.reps - 1);
    loops.insert(loops.begin(), Repeat(family_.transforms(), repetition));
    return loops;
  }

  Launch launch_;
  const Layered& family_;
  int n_;
  Real scale_;
  Complex<Real>* output_;
};

}  // namespace

Loop LoopOf(const Launch& launch, const Layered& family) {
  return VisitOutput(launch.shape().output, launch.output,
                     [&](auto* output) { return Rows(launch, family, output).All(); });
}

}  // namespace ketstream::kernels::cpu
