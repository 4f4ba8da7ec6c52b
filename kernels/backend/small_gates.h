// The arithmetic of a small circuit's gates, which the CPU's executor and a GPU's share. A Number
// is a float or a double on a GPU, and on the CPU a vector with a row in each lane.
#pragma once

#include "kernels/compiler/small_code.h"

namespace ketstream::kernels::circuit {

template <typename Number>
KETSTREAM_INLINE Complex<Number> Conjugate(const Complex<Number>& a) {
  return {a.re, -a.im};
}
template <typename Number>
KETSTREAM_INLINE Complex<Number> TimesI(const Complex<Number>& a) {
  return {-a.im, a.re};
}
// Re <a|b>, and Re <a|ib>.
template <typename Number>
KETSTREAM_INLINE Number Dot(const Complex<Number>& a, const Complex<Number>& b) {
  return a.re * b.re + a.im * b.im;
}
template <typename Number>
KETSTREAM_INLINE Number Cross(const Complex<Number>& a, const Complex<Number>& b) {
  return a.im * b.re - a.re * b.im;
}
// a b + c d. Each part is one chain of additions, which a GPU fuses with the products.
template <typename Number>
KETSTREAM_INLINE Complex<Number> SumOfProducts(const Complex<Number>& a, const Complex<Number>& b,
                                               const Complex<Number>& c, const Complex<Number>& d) {
  return {a.re * b.re - a.im * b.im + c.re * d.re - c.im * d.im,
          a.re * b.im + a.im * b.re + c.re * d.im + c.im * d.re};
}

// A matrix on one qubit, row-major.
template <typename Number>
struct SmallMatrix {
  // A unitary with the first column (a, b) and the determinant d has the second column d (-b*, a*).
  // `read(k)` gives the gate's coefficient k.
  template <typename Read>
  KETSTREAM_INLINE static SmallMatrix Of(SmallGate gate, bool inverts, Read read) {
    const Complex<Number> a = read(0);
    const Complex<Number> b = read(1);
    Complex<Number> upper = {-b.re, b.im};
    Complex<Number> lower = Conjugate(a);
    if (gate.has_determinant) {
      upper = upper * read(2);
      lower = lower * read(2);
    }
    if (inverts) return {{Conjugate(a), Conjugate(b), Conjugate(upper), Conjugate(lower)}};
    return {{a, upper, b, lower}};
  }

  KETSTREAM_INLINE void Apply(Complex<Number>& zero, Complex<Number>& one) const {
    const Complex<Number> upper = SumOfProducts(entries[0], zero, entries[1], one);
    one = SumOfProducts(entries[2], zero, entries[3], one);
    zero = upper;
  }

  std::array<Complex<Number>, 4> entries;
};

// The product of some factors, as its first column and its determinant.
template <typename Number>
struct FactorProduct {
  // Multiplies by a later factor, whose angle a has the phasor exp(ia).
  KETSTREAM_INLINE void Then(const SmallCode& small, const Factor& factor,
                             const Complex<Number>& phasor) {
    const Complex<Number> a = zero;
    const Complex<Number> b = one;
    switch (factor.axis) {
      case Axis::kX:
        zero = a * phasor.re + TimesI(b) * phasor.im;
        one = b * phasor.re + TimesI(a) * phasor.im;
        break;
      case Axis::kY:
        zero = a * phasor.re + b * phasor.im;
        one = b * phasor.re - a * phasor.im;
        break;
      case Axis::kZ:
        zero = a * phasor;
        one = b * Conjugate(phasor);
        break;
      case Axis::kPhase:
        one = b * phasor;
        determinant = determinant * phasor;
        break;
      case Axis::kMatrix: {
        const SmallConstant& constant = small.constants[factor.first];
        const Matrix& m = constant.matrix;
        zero = SumOfProducts(Of(m[0]), a, Of(m[1]), b);
        one = SumOfProducts(Of(m[2]), a, Of(m[3]), b);
        determinant = determinant * Of(constant.determinant);
      }
    }
  }

  // Subtracting zero changes no bit, and fills every lane.
  KETSTREAM_INLINE static Complex<Number> Of(Complex<double> value) {
    return {value.re - Number{}, value.im - Number{}};
  }

  Complex<Number> zero = Of({1, 0});
  Complex<Number> one = {};
  Complex<Number> determinant = Of({1, 0});
};

// A matrix's probes: Re <lambda|iP|psi> on its target, for P = |0><0|, |1><1|, X and Y.
template <typename Number>
struct SmallProbes {
  KETSTREAM_INLINE void Add(const Complex<Number>& lambda0, const Complex<Number>& lambda1,
                            const Complex<Number>& psi0, const Complex<Number>& psi1) {
    sums[0] += Cross(lambda0, psi0);
    sums[1] += Cross(lambda1, psi1);
    sums[2] +=
        lambda0.im * psi1.re - lambda0.re * psi1.im + lambda1.im * psi0.re - lambda1.re * psi0.im;
    sums[3] +=
        lambda0.re * psi1.re + lambda0.im * psi1.im - lambda1.re * psi0.re - lambda1.im * psi0.im;
  }

  // Calls `write(i, gradient)` for each of the recipe's factors that has an angle, the last first.
  // The probes were taken at the gate's end, where the gradient of exp(iaP) is P's probe. Going
  // back through a factor rotates them as a Bloch vector. `phasor_of(i, factor)` gives exp(ia).
  template <typename PhasorOf, typename Write>
  KETSTREAM_INLINE void ForGradients(const SmallCode& small, const SmallRecipe& recipe,
                                     PhasorOf phasor_of, Write write) const {
    Number x = sums[2];
    Number y = sums[3];
    Number z = sums[0] - sums[1];
    const auto rotate = [](Number& u, Number& v, const Complex<Number>& by) {
      const Complex<Number> turned = Complex<Number>{u, v} * by;
      u = turned.re;
      v = turned.im;
    };
    for (uint32_t i = recipe.end; i-- > recipe.begin;) {
      const Factor factor = small.code.factors[i];
      // Nothing reads the probes after the first factor, so that one needs no sine.
      Complex<Number> phasor = {};
      if (i > recipe.begin && factor.axis != Axis::kMatrix) phasor = phasor_of(i, factor);
      switch (factor.axis) {
        case Axis::kX:
          write(i, x);
          rotate(y, z, phasor * phasor);
          break;
        case Axis::kY:
          write(i, y);
          rotate(z, x, phasor * phasor);
          break;
        case Axis::kZ:
          write(i, z);
          rotate(x, y, phasor * phasor);
          break;
        case Axis::kPhase:
          write(i, (sums[0] + sums[1] - z) / 2);
          rotate(x, y, Conjugate(phasor));
          break;
        case Axis::kMatrix: {
          const auto& r = small.constants[factor.first].rotation;
          const Number new_x = r[0][0] * x + r[0][1] * y + r[0][2] * z;
          const Number new_y = r[1][0] * x + r[1][1] * y + r[1][2] * z;
          z = r[2][0] * x + r[2][1] * y + r[2][2] * z;
          x = new_x;
          y = new_y;
        }
      }
    }
  }

  std::array<Number, kProbesOfQubit> sums = {};
};

}  // namespace ketstream::kernels::circuit
