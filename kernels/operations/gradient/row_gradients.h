// From a row's torques to its slopes, for host and device code.
#pragma once

#include "kernels/compiler/adjoint_code.h"
#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::circuit {

// Of Apply, whose result was `value`, by `a` or else by `b`.
KETSTREAM_INLINE double Derivative(Function function, bool by_a, double a, double b, double value) {
  switch (function) {
    case Function::kAdd:
      return 1;
    case Function::kSubtract:
      return by_a ? 1 : -1;
    case Function::kMultiply:
      return by_a ? b : a;
    case Function::kDivide:
      return (by_a ? 1 : -value) / b;
    case Function::kPower:
      if (by_a) return b == 0 ? 0 : b * std::pow(a, b - 1);
      return a == 0 ? 0 : value * std::log(a);
    case Function::kNegate:
      return -1;
    case Function::kSin:
      return std::cos(a);
    case Function::kCos:
      return -std::sin(a);
    case Function::kTan:
      return 1 + value * value;
    case Function::kArcsin:
    case Function::kArccos:
      return (function == Function::kArcsin ? 1 : -1) / std::sqrt((1 - a) * (1 + a));
    case Function::kArctan:
      return 1 / (1 + a * a);
    case Function::kExp:
      return value;
    case Function::kLog:
      return 1 / a;
    case Function::kSqrt:
      return 0.5 / value;
    case Function::kTanh:
      return (1 - value) * (1 + value);
    case Function::kAbs:
      return a == 0 ? 0 : std::copysign(1.0, a);
    case Function::kSign:
    case Function::kConstant:
    case Function::kInput:
    case Function::kWeight:
      break;
  }
  return 0;
}

// One row's numbers, and the tables that relate them.
struct RowGradients {
  const Code& code;
  const AdjointCode& adjoint;
  Strided values;
  Strided elements;
  Strided gradients;

  // Sets the slopes of a recipe's factors.
  KETSTREAM_INLINE void OfRecipe(uint32_t number) const {
    const Recipe recipe = code.recipes[number];
    uint32_t probe = adjoint.recipe_probes[number];
    if (probe == kNoProbes) return;
    for (uint32_t i = recipe.begin; i < recipe.end;) {
      if (recipe.kind == Recipe::Kind::kTurns) {
        gradients[i++] = elements[probe++];
      } else if (recipe.kind == Recipe::Kind::kTable) {
        gradients[i] = OfTable(probe, code.factors[i].entry);
        ++i;
      } else {
        i = OfRun(probe, i, recipe);
        probe += kProbesOfQubit;
      }
    }
  }

  // Sets the slope of a value, a weight or a column, from those of all that read it.
  KETSTREAM_INLINE void FromUses(uint32_t gradient) const {
    const uint32_t* first = adjoint.first_uses + (gradient - adjoint.gradients.values);
    double sum = 0;
    for (uint32_t i = first[0]; i < first[1]; ++i) {
      const Use use = adjoint.uses[i];
      if (use.as == Use::As::kSummand) {
        sum += use.scale * gradients[use.reader];
        continue;
      }
      const Instruction reader = code.instructions[use.reader];
      const double derivative = Derivative(reader.function, use.as == Use::As::kFirstOperand,
                                           Read(code, values, reader.a),
                                           Read(code, values, reader.b), values[use.reader]);
      // The derivative of sign, and of abs at 0, is zero by convention. So nothing passes back
      // through them, not even the infinite slope of a square root at 0, which would make a NaN.
      const bool is_flat = derivative == 0 && (reader.function == Function::kAbs ||
                                               reader.function == Function::kSign);
      if (!is_flat) sum += gradients[adjoint.gradients.values + use.reader] * derivative;
    }
    gradients[gradient] = sum;
  }

 private:
  KETSTREAM_INLINE double OfTable(uint32_t probe, uint32_t entry) const {
    double sum = 0;
    for (uint32_t k = 0; k < kRegisterAmplitudes; ++k)
      sum += IsOdd(k & entry) ? -elements[probe + k] : elements[probe + k];
    return sum;
  }

  // For the factors on one qubit, from `next` on. Returns where they end. With the Hermitian matrix
  // t, the torque of P is tr(Pt), and a factor F turns t into F t F^-1.
  KETSTREAM_INLINE uint32_t OfRun(uint32_t probe, uint32_t next, const Recipe& recipe) const {
    const double x = elements[probe + 2] / 2;
    const double y = elements[probe + 3] / 2;
    Matrix t = {{{elements[probe], 0}, {x, -y}, {x, y}, {elements[probe + 1], 0}}};
    for (const uint8_t entry = code.factors[next].entry;; ++next) {
      const Factor factor = code.factors[next];
      double gradient = factor.axis == Axis::kZ ? t[0].re - t[3].re : t[3].re;
      if (factor.axis == Axis::kX) gradient = 2 * t[2].re;
      if (factor.axis == Axis::kY) gradient = 2 * t[2].im;
      gradients[next] = gradient;
      if (next + 1 == recipe.end || code.factors[next + 1].entry != entry) return next + 1;
      // Its diagonal factors keep t's diagonal, and its torque of Y was taken beyond them.
      if (recipe.kind == Recipe::Kind::kMirrorLayer) continue;
      const Matrix f = MatrixOf(code, values, factor);
      t = Times(Times(f, t), Inverse(f));
    }
  }
};

}  // namespace ketstream::kernels::circuit
