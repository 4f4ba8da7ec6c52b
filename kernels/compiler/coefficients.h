// Evaluates a row's values from its inputs and the weights, and a pass's coefficients from those
// values, for host and device code.
#pragma once

#include "kernels/compiler/code.h"
#include "kernels/math/fault_code.h"
#include "kernels/math/norm.h"
#include "kernels/math/turns.h"

namespace ketstream::kernels::circuit {

// A fault that is out of a function's domain has this plus its instruction's number as its column.
inline constexpr int64_t kFirstInstructionColumn = int64_t{1} << 29;

// One row's numbers within an array of [number][row]. Rows are side by side so that a warp or a
// vector reads them together.
struct Strided {
  double* first;
  uint32_t stride = 1;

  KETSTREAM_INLINE double& operator[](uint32_t index) const {
    return first[size_t{index} * stride];
  }
};

KETSTREAM_INLINE double Read(const Code& code, Strided values, Source source) {
  const double* shared = source.table() == Source::Table::kWeights ? code.weights : code.constants;
  return *(source.table() == Source::Table::kValues ? &values[source.index()]
                                                    : shared + source.index());
}

// Sets one of the row's values. One that isn't finite is reported, and becomes zero.
template <typename Report>
KETSTREAM_INLINE void Evaluate(const Code& code, uint32_t number, RealInput input, int64_t columns,
                               int64_t row, Strided values, Report report) {
  const Instruction instruction = code.instructions[number];
  const bool is_input = instruction.function == Function::kInput;
  const double value = is_input ? input[row * columns + instruction.a.index()]
                                : Apply(instruction.function, Read(code, values, instruction.a),
                                        Read(code, values, instruction.b));
  values[number] = IsFinite(value) ? value : 0;
  if (IsFinite(value)) return;
  report(is_input ? MakeFault(row, instruction.a.index(), FaultKind::kNotFinite)
                  : MakeFault(row, kFirstInstructionColumn + number, FaultKind::kOutOfDomain));
}

// Reduces an angle to [-pi, pi]. It is kept out of line, because it is long and seldom needed.
#ifdef __CUDACC__
__host__ __device__ __noinline__
#endif
    inline double WithinHalfATurn(double radians) {
  return std::atan2(std::sin(radians), std::cos(radians));
}

// Unlike ToTurns, this keeps the accuracy of a sine however large the angle is.
KETSTREAM_INLINE uint64_t ExactTurns(double radians) {
  return ToTurns<double>(std::fabs(radians) > 256 ? WithinHalfATurn(radians) : radians);
}

KETSTREAM_INLINE uint64_t AngleOf(const Code& code, Strided values, const Factor& factor) {
  uint64_t turns = factor.turns;
  for (uint32_t i = factor.first; i < factor.first + factor.summands; ++i) {
    turns += ExactTurns(code.summands[i].scale * Read(code, values, code.summands[i].source));
  }
  return turns;
}

KETSTREAM_INLINE Matrix Rotation(Axis axis, Complex<double> phasor) {
  const auto [c, s] = phasor;
  switch (axis) {
    case Axis::kX:
      return {{{c, 0}, {0, s}, {0, s}, {c, 0}}};
    case Axis::kY:
      return {{{c, 0}, {s, 0}, {-s, 0}, {c, 0}}};
    case Axis::kZ:
      return {{{c, s}, {0, 0}, {0, 0}, {c, -s}}};
    case Axis::kPhase:
    case Axis::kMatrix:  // A constant matrix has no angle, so no caller asks for its rotation.
      break;
  }
  return {{{1, 0}, {0, 0}, {0, 0}, {c, s}}};
}

KETSTREAM_INLINE Matrix Rotation(Axis axis, uint64_t turns) {
  return Rotation(axis, Phasor<double>(turns));
}

KETSTREAM_INLINE Matrix Times(const Matrix& a, const Matrix& b) {
  return {a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2],
          a[2] * b[1] + a[3] * b[3]};
}

// The inverse of a unitary matrix, which is its conjugate transpose.
KETSTREAM_INLINE Matrix Inverse(const Matrix& m) {
  return {{{m[0].re, -m[0].im}, {m[2].re, -m[2].im}, {m[1].re, -m[1].im}, {m[3].re, -m[3].im}}};
}

KETSTREAM_INLINE Matrix MatrixOf(const Code& code, Strided values, const Factor& factor) {
  return factor.axis == Axis::kMatrix ? code.matrices[factor.first]
                                      : Rotation(factor.axis, AngleOf(code, values, factor));
}

// The product of the factors from `next` on that have this entry. It moves `next` past them.
KETSTREAM_INLINE Matrix ProductOf(const Code& code, Strided values, uint32_t& next, uint32_t end,
                                  uint32_t entry) {
  Matrix m = {{{1, 0}, {0, 0}, {0, 0}, {1, 0}}};
  for (const uint32_t begin = next; next < end; ++next) {
    const Factor factor = code.factors[next];
    if (factor.entry != entry) break;
    const Matrix own = MatrixOf(code, values, factor);
    m = next == begin ? own : Times(own, m);
  }
  return m;
}

// A row of a layer's matrix, as its entry on the diagonal and the ratio of the other entry to that.
// In a mirror layer it is a column.
struct Split {
  Complex<double> diagonal;
  Complex<double> ratio;
};

template <typename Real>
KETSTREAM_INLINE Split SplitRow(Complex<double> diagonal, Complex<double> other) {
  // A diagonal entry below this is lost in rounding. A layer scales amplitudes by up to its fourth
  // power or that one's inverse, which is why a gradient has CotangentScales.
  constexpr double kLeast = std::is_same_v<Real, float> ? 0x1p-26 : 0x1p-100;
  if (Square(diagonal) < kLeast * kLeast) return {other * kLeast, {1 / kLeast, 0}};
  return {diagonal, other * Complex<double>{diagonal.re, -diagonal.im} * (1 / Square(diagonal))};
}

// Evaluates a layer's ratios and its table. `reals(offset, a, b, c, d)` writes four coefficients.
template <typename Real, typename Reals>
KETSTREAM_INLINE void EvaluateLayer(const Code& code, Strided values, const Recipe& recipe,
                                    Reals reals) {
  const bool is_real = recipe.kind != Recipe::Kind::kLayer;
  const bool is_mirror = recipe.kind == Recipe::Kind::kMirrorLayer;
  const auto split = [&](const Matrix& m) {
    const Split zero = SplitRow<Real>(m[0], is_mirror ? m[2] : m[1]);
    const Split one = SplitRow<Real>(m[3], is_mirror ? m[1] : m[2]);
    return is_mirror
               ? std::array<Split, 2>{{{zero.diagonal, one.ratio}, {one.diagonal, zero.ratio}}}
               : std::array{zero, one};
  };
  // The products of the diagonals of the lower two register qubits, and of the upper two.
  Matrix lower = {};
  Matrix upper = {};
  uint32_t next = recipe.begin;
  for (int bit = 0; bit < kRegisterQubits; bit += 2) {
    const auto [a, b] = split(ProductOf(code, values, next, recipe.end, bit));
    const auto [c, d] = split(ProductOf(code, values, next, recipe.end, bit + 1));
    if (is_real) {
      reals(2 * bit, a.ratio.re, b.ratio.re, c.ratio.re, d.ratio.re);
    } else {
      reals(4 * bit, a.ratio.re, a.ratio.im, b.ratio.re, b.ratio.im);
      reals(4 * bit + 4, c.ratio.re, c.ratio.im, d.ratio.re, d.ratio.im);
    }
    lower = upper;
    upper = {a.diagonal * c.diagonal, b.diagonal * c.diagonal, a.diagonal * d.diagonal,
             b.diagonal * d.diagonal};
  }
  for (int i = 0; i < kRegisterAmplitudes; i += 2) {
    const Complex<double> even = lower[i % 4] * upper[i / 4];
    const Complex<double> odd = lower[i % 4 + 1] * upper[i / 4];
    reals((is_real ? 2 : 4) * kRegisterQubits + 2 * i, even.re, even.im, odd.re, odd.im);
  }
}

// For each k, the sum of the recipe's angles, each signed by the parity of k & its entry.
KETSTREAM_INLINE std::array<uint64_t, kRegisterAmplitudes> SignedSums(const Code& code,
                                                                      Strided values,
                                                                      const Recipe& recipe) {
  std::array<uint64_t, kRegisterAmplitudes> sums = {};
  for (uint32_t i = recipe.begin; i < recipe.end; ++i)
    sums[code.factors[i].entry] += AngleOf(code, values, code.factors[i]);
  // A Walsh-Hadamard transform gives the signs.
  KETSTREAM_UNROLL_ON_GPU
  for (uint32_t bit = 1; bit < kRegisterAmplitudes; bit *= 2) {
    if (bit >= recipe.sums) break;
    KETSTREAM_UNROLL_ON_GPU
    for (uint32_t k = 0; k < kRegisterAmplitudes; ++k) {
      if ((k & bit) != 0) continue;
      const uint64_t odd = sums[k | bit];
      sums[k | bit] = sums[k] - odd;
      sums[k] += odd;
    }
  }
  return sums;
}

// Evaluates a recipe for one row, and calls `write(offset, four)` with each four of its
// coefficients. They are given as the bits of a Real, since some are fixed-point angles.
template <typename Real, typename Write>
KETSTREAM_INLINE void EvaluateRecipe(const Code& code, Strided values, const Recipe& recipe,
                                     Write write) {
  using Kind = Recipe::Kind;
  using Four = std::array<Turns<Real>, 4>;
  const auto reals = [&](uint32_t offset, auto... each) {
    write(recipe.offset + offset, Four{std::bit_cast<Turns<Real>>(static_cast<Real>(each))...});
  };
  if (recipe.kind >= Kind::kLayer && recipe.kind <= Kind::kMirrorLayer)
    return EvaluateLayer<Real>(code, values, recipe, reals);
  if (recipe.kind == Kind::kTurns || recipe.kind == Kind::kTable) {
    const std::array<uint64_t, kRegisterAmplitudes> sums = SignedSums(code, values, recipe);
    // In single precision, this rounds to the upper half.
    const auto turns = [&](uint32_t k) {
      constexpr unsigned kDropped = 64 - 8 * sizeof(Real);
      return static_cast<Turns<Real>>((sums[k] + (uint64_t{1} << kDropped) / 2) >> kDropped);
    };
    KETSTREAM_UNROLL_ON_GPU
    for (uint32_t k = 0; k < kRegisterAmplitudes; k += 2) {
      if (recipe.kind == Kind::kTable) {
        const Complex<double> even = Phasor<double>(sums[k]);
        const Complex<double> odd = Phasor<double>(sums[k + 1]);
        reals(2 * k, even.re, even.im, odd.re, odd.im);
      } else if (k % 4 == 0 && k < recipe.sums) {
        write(recipe.offset + k, Four{turns(k), turns(k + 1), turns(k + 2), turns(k + 3)});
      }
    }
    return;
  }
  uint32_t next = recipe.begin;
  const Matrix m = ProductOf(code, values, next, recipe.end, 0);
  if (recipe.kind == Kind::kColumn) return reals(0, m[0].re, m[0].im, m[2].re, m[2].im);
  reals(0, m[0].re, m[0].im, m[1].re, m[1].im);
  reals(4, m[2].re, m[2].im, m[3].re, m[3].im);
}

}  // namespace ketstream::kernels::circuit
