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

template <typename Real>
class Row {
 public:
  Row(const Task& task, const Layered& recipe, Real scale, int64_t row, Complex<Real>* output)
      : recipe_(recipe),
        n_(task.shape.qubits),
        tile_bits_(std::min(n_, kTileBits)),
        scale_(scale),
        state_(output + (row << n_)) {
    for (int a = 0; a < n_; ++a) {
      for (int b = 0; b <= a; ++b) {
        terms_[a][b] =
            TermOf<Real>(n_, task.shape.columns, recipe, task.real_input(), row, a, b, task.report);
        terms_[b][a] = terms_[a][b];
      }
    }
  }

  // For a state of one tile, whose D is computed once for all repetitions.
  void RunShort() const {
    Diagonal(0, state_);
    if (recipe_.reps > 1) {
      Tile diagonal;
      std::copy_n(state_, 1 << n_, diagonal.begin());
      for (int rep = 1; rep < recipe_.reps; ++rep) {
        Transform(state_, n_);
        Multiply(diagonal, state_);
      }
    }
    if (recipe_.final_hadamard) Transform(state_, n_);
  }

  void RunLong(ThreadPool& pool) const {
    for (int rep = 0; rep < recipe_.reps; ++rep) {
      const bool transforms = rep < recipe_.transforms();
      ParallelFor(pool, int64_t{1} << (n_ - kTileBits), kTileBits, [&](int64_t tile) {
        const auto start = static_cast<uint32_t>(tile << kTileBits);
        Tile diagonal;
        Diagonal(start, rep == 0 ? state_ + start : diagonal.data());
        if (rep > 0) Multiply(diagonal, state_ + start);
        if (transforms) Transform(state_ + start, kTileBits);
      });
      for (int low = kTileBits; transforms && low < n_; low += kPassBits) {
        const int bits = std::min(kPassBits, n_ - low);
        ParallelFor(pool, int64_t{1} << (n_ - bits - kRunBits), bits + kRunBits, [&](int64_t part) {
          const int64_t stride = int64_t{1} << low;
          const int64_t offset = part << kRunBits;
          TransformRuns(state_ + (offset >> low << (low + bits)) + (offset & (stride - 1)), bits,
                        stride, 1 << kRunBits);
        });
      }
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
          PhaseOfBit(recipe_, terms_[bit].data(), n_, bit, tile_bits_, start >> tile_bits_);
      angles[0] += phase.constant;
      linear[bit] = phase.linear;
    }
    for (int bit = 0; bit < tile_bits_; ++bit) {
      // What setting `bit` adds, for each value of the bits below it.
      Angle* upper = angles.data() + (1 << bit);
      upper[0] = linear[bit];
      for (int below = 0; below < bit; ++below) {
        const Angle step = QuadraticScale<Angle>(recipe_) * terms_[bit][below];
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

  const Layered& recipe_;
  int n_;
  int tile_bits_;
  Real scale_;
  Complex<Real>* state_;
  std::array<std::array<Angle, kMaxQubits>, kMaxQubits> terms_;
};

template <typename Real>
void RunRows(const Task& task, const Layered& recipe, Complex<Real>* output) {
  const auto scale = static_cast<Real>(LayerScale(recipe, task.shape.qubits));
  if (task.shape.qubits <= kTileBits) {
    ParallelFor(*task.pool, task.shape.rows, task.shape.qubits,
                [&](int64_t row) { Row(task, recipe, scale, row, output).RunShort(); });
    return;
  }
  ForEachRow(task, [&](int64_t row, ThreadPool& pool) {
    Row(task, recipe, scale, row, output).RunLong(pool);
  });
}

}  // namespace

void Run(const Task& task, const Layered& recipe) {
  VisitOutput(task.shape.output, task.output, [&](auto* output) { RunRows(task, recipe, output); });
}

}  // namespace ketstream::kernels::cpu
