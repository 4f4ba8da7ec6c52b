// From a row's matrix elements to its gradients, for host and device code.
// kernels/compiler/adjoint_code.h has the method.
#pragma once

#include "kernels/compiler/adjoint_code.h"
#include "kernels/compiler/coefficients.h"

namespace ketstream::kernels::circuit {

// One row's numbers, and the tables that relate them.
struct RowGradients {
  const Code& code;
  const AdjointCode& adjoint;
  Strided values;
  Strided elements;
  Strided gradients;

  // Sets the gradients of a recipe's factors.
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

  // The gradient of a value, a weight or a column, by the chain rule over all of its uses.
  KETSTREAM_INLINE double FromUses(uint32_t gradient) const {
    const uint32_t* first = adjoint.first_uses + (gradient - adjoint.gradients.values);
    double sum = 0;
    for (uint32_t i = first[0]; i < first[1]; ++i) {
      const Use use = adjoint.uses[i];
      if (use.as == Use::As::kSummand) {
        sum += use.scale * gradients[use.reader];
        continue;
      }
      const Instruction reader = code.instructions[use.reader];
      const FunctionRow row = TableRow(reader.function, Read(code, values, reader.a),
                                       Read(code, values, reader.b), values[use.reader]);
      const double derivative = use.as == Use::As::kFirstOperand ? row.by_a : row.by_b;
      if (derivative != 0 || !row.has_corner)
        sum += gradients[adjoint.gradients.values + use.reader] * derivative;
    }
    return sum;
  }

 private:
  KETSTREAM_INLINE double OfTable(uint32_t probe, uint32_t entry) const {
    double sum = 0;
    for (uint32_t k = 0; k < kRegisterAmplitudes; ++k)
      sum += IsOdd(k & entry) ? -elements[probe + k] : elements[probe + k];
    return sum;
  }

  // Sets the gradients of the factors on one qubit, from `next` on, and returns where they end. The
  // qubit's four probes make a Hermitian matrix t, for which the matrix element of P is tr(P t).
  // Passing a factor F turns t into F t F^-1.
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
      // A mirror layer's diagonal factors keep t's diagonal, and its probe of Y was taken beyond
      // them.
      if (recipe.kind == Recipe::Kind::kMirrorLayer) continue;
      const Matrix f = MatrixOf(code, values, factor);
      t = Times(Times(f, t), Inverse(f));
    }
  }
};

}  // namespace ketstream::kernels::circuit
