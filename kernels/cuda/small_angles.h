// A team's arithmetic on its row's angles: from the inputs to the gates' coefficients, and from the
// probes back to the gradients.
#pragma once

#include "kernels/compiler/row_gradients.h"
#include "kernels/cuda/small_team.h"

namespace ketstream::kernels::cuda {

// Evaluates any value, and reports any fault. It is out of line, since it has every function's
// code.
template <typename Block>
KETSTREAM_SELDOM_IN_BLOCK void EvaluateAnyValue(const SmallLaunch& launch, Block block, int64_t row,
                                                uint32_t number, circuit::Strided values,
                                                bool reports) {
  circuit::Code code = launch.small.code;
  code.weights = reinterpret_cast<const double*>(block.memory() + launch.layout.weights);
  circuit::Evaluate(code, number, {launch.arrays.rows, launch.shape.input}, launch.shape.columns,
                    row, values, [&](Fault fault) {
                      if (reports) block.Report(fault);
                    });
}

template <typename Team>
class SmallAngles {
 public:
  KETSTREAM_IN_BLOCK explicit SmallAngles(const Team& team)
      : team_(team), launch_(team.launch), layout_(team.layout()), small_(team.small()) {}

  // A weight that isn't finite is reported as a fault of the first row.
  KETSTREAM_IN_BLOCK void TakeWeights() const {
    const RealInput weights =
        launch_.weights_on_gpu.data != nullptr
            ? launch_.weights_on_gpu
            : RealInput{team_.parcel() + launch_.weights_offset, ScalarType::kFloat64};
    KETSTREAM_NO_UNROLL
    for (uint32_t i = team_.block.thread(); i < small_.counts.weights; i += layout_.threads()) {
      const double weight = team_.template Shared<double>(layout_.weights, i) = weights[i];
      if (!IsFinite(weight)) team_.block.Report(MakeFault(0, 0, FaultKind::kNotFinite));
    }
  }

  // Ends with a barrier. Unless it `reports`, an earlier kernel has checked the rows.
  KETSTREAM_IN_BLOCK void EvaluateValues(bool reports) const {
    using circuit::Function;
    const RealInput rows = {launch_.arrays.rows, launch_.shape.input};
    const int64_t first_input = team_.row() * launch_.shape.columns;
    for (uint32_t level = 0, begin = 0; level < small_.counts.levels; ++level) {
      const uint32_t end = small_.code.levels[level];
      KETSTREAM_NO_UNROLL
      for (uint32_t i = begin + team_.member(); i < end; i += team_.size()) {
        const auto [function, a, b] = small_.code.instructions[i];
        // The commonest functions are done here, and a NaN sends the others on.
        double value = std::numeric_limits<double>::quiet_NaN();
        if (function == Function::kInput) {
          value = rows[first_input + a.index()];
        } else if (function == Function::kMultiply) {
          value = Read(a) * Read(b);
        } else if (function == Function::kAdd || function == Function::kSubtract) {
          value = function == Function::kAdd ? Read(a) + Read(b) : Read(a) - Read(b);
        }
        team_.template Own<double>(layout_.values, i) = value;
        if (!IsFinite(value))
          EvaluateAnyValue(launch_, team_.block, team_.row(), i, StridedAt(layout_.values),
                           reports);
      }
      begin = end;
      team_.block.Sync();
    }
  }

  // What depends only on the weights. Any row's values will do for that.
  KETSTREAM_IN_BLOCK void EvaluateShared() const {
    const uint32_t thread = team_.block.thread();
    KETSTREAM_NO_UNROLL
    for (uint32_t i = thread; i < small_.counts.factors; i += layout_.threads()) {
      const circuit::Factor factor = small_.code.factors[i];
      if (!factor.depends_on_row) SharedPhasor(i) = Phasor<double>(AngleOf(factor));
    }
    team_.block.Sync();
    EvaluateRecipes(small_.counts.row_recipes + thread, small_.counts.recipes, layout_.threads());
  }

  KETSTREAM_IN_BLOCK void EvaluateCoefficients() const {
    EvaluateRecipes(team_.member(), small_.counts.row_recipes, team_.size());
  }

  // Stores the row's gradients, from its probes. `unscale` undoes the cotangent's scale.
  KETSTREAM_IN_BLOCK void StoreGradients(double unscale) const {
    KETSTREAM_NO_UNROLL
    for (uint32_t i = team_.member(); i < small_.counts.recipes; i += team_.size())
      SetGradientsOfFactors(small_.recipes[i]);
    circuit::Code code = small_.code;
    code.weights = &team_.template Shared<double>(layout_.weights, 0);
    const circuit::RowGradients row = {
        code, small_.adjoint, StridedAt(layout_.values), {}, StridedAt(layout_.gradients)};
    const circuit::GradientOffsets& offsets = small_.adjoint.gradients;
    // The first level only reads inputs, so its turn goes to the weights and the columns.
    for (uint32_t level = small_.counts.levels; level-- > 0;) {
      team_.block.Sync();
      const uint32_t begin = level > 0 ? offsets.values + code.levels[level - 1] : offsets.weights;
      const uint32_t end = level > 0 ? offsets.values + code.levels[level] : offsets.end;
      KETSTREAM_NO_UNROLL
      for (uint32_t i = begin + team_.member(); i < end; i += team_.size()) {
        const double gradient = row.FromUses(i);
        if (level > 0) {
          row.gradients[i] = gradient;
        } else if (team_.has_row()) {
          StoreGradient(i, gradient, unscale);
        }
      }
    }
  }

 private:
  using Real = Team::Part;

  KETSTREAM_IN_BLOCK circuit::Strided StridedAt(uint32_t offset) const {
    return {&team_.template Own<double>(offset, 0), layout_.rows()};
  }

  KETSTREAM_IN_BLOCK double Read(circuit::Source source) const {
    using Table = circuit::Source::Table;
    if (source.table() == Table::kConstants) return small_.code.constants[source.index()];
    return source.table() == Table::kValues
               ? team_.template Own<double>(layout_.values, source.index())
               : team_.template Shared<double>(layout_.weights, source.index());
  }

  KETSTREAM_IN_BLOCK uint64_t AngleOf(const circuit::Factor& factor) const {
    uint64_t turns = factor.turns;
    KETSTREAM_NO_UNROLL
    for (uint32_t i = factor.first; i < factor.first + factor.summands; ++i) {
      const circuit::Summand summand = small_.code.summands[i];
      turns += circuit::ExactTurns(summand.scale * Read(summand.source));
    }
    return turns;
  }

  KETSTREAM_IN_BLOCK Complex<double>& SharedPhasor(uint32_t factor) const {
    return team_.template Shared<Complex<double>>(layout_.phasors, factor);
  }
  KETSTREAM_IN_BLOCK Complex<double> PhasorOf(uint32_t number,
                                              const circuit::Factor& factor) const {
    return factor.depends_on_row ? Phasor<double>(AngleOf(factor)) : SharedPhasor(number);
  }

  KETSTREAM_IN_BLOCK void EvaluateRecipes(uint32_t first, uint32_t end, uint32_t stride) const {
    KETSTREAM_NO_UNROLL
    for (uint32_t i = first; i < end; i += stride) {
      const circuit::SmallRecipe recipe = small_.recipes[i];
      // A gadget's one factor is about Z, so its phasor is this product's first entry.
      circuit::FactorProduct<double> product;
      KETSTREAM_NO_UNROLL
      for (uint32_t k = recipe.begin; k < recipe.end; ++k) {
        const circuit::Factor factor = small_.code.factors[k];
        product.Then(small_, factor, PhasorOf(k, factor));
      }
      team_.Coefficient(recipe.gate, 0) = Cast<Real>(product.zero);
      if (!recipe.is_gadget) team_.Coefficient(recipe.gate, 1) = Cast<Real>(product.one);
      if (recipe.gate.has_determinant)
        team_.Coefficient(recipe.gate, 2) = Cast<Real>(product.determinant);
    }
  }

  KETSTREAM_IN_BLOCK void SetGradientsOfFactors(circuit::SmallRecipe recipe) const {
    if (recipe.gate.probe == circuit::SmallGate::kNoProbes) return;
    const auto probe = [&](uint32_t k) {
      return team_.template Total<Real>(layout_.probes, recipe.gate.probe + k);
    };
    const auto write = [&](uint32_t factor, double gradient) {
      team_.template Own<double>(layout_.gradients, factor) = gradient;
    };
    if (recipe.is_gadget) return write(recipe.begin, probe(0));
    const auto phasor_of = [&](uint32_t i, const circuit::Factor& factor) {
      return PhasorOf(i, factor);
    };
    circuit::SmallProbes<double>{{probe(0), probe(1), probe(2), probe(3)}}.ForGradients(
        small_, recipe, phasor_of, write);
  }

  // For a weight or a column.
  KETSTREAM_IN_BLOCK void StoreGradient(uint32_t number, double gradient, double unscale) const {
    const circuit::GradientOffsets& offsets = small_.adjoint.gradients;
    const SmallRun::Arrays& arrays = launch_.arrays;
    const Shape& shape = launch_.shape;
    if (number < offsets.columns || arrays.row_gradient == nullptr) {
      arrays.gradients[(number - offsets.weights) * shape.rows + team_.row()] = gradient;
    } else {
      AnyArray{arrays.row_gradient, shape.input}.Set(
          team_.row() * shape.columns + (number - offsets.columns), {gradient * unscale, 0});
    }
  }

  const Team& team_;
  const SmallLaunch& launch_;
  const SmallLayout& layout_;
  const circuit::SmallCode& small_;
};

}  // namespace ketstream::kernels::cuda
