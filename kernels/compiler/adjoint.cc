#include "kernels/compiler/adjoint.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/status/status_macros.h"

namespace ketstream::kernels::circuit {
namespace {

// Numbers the probes in the order of the ops, which is also that of their recipes.
struct ProbeTables {
  std::vector<uint32_t> ops;
  std::vector<uint32_t> recipes;
  std::vector<ProbeRange> groups;
  std::vector<uint32_t> masks;

  uint32_t count() const { return masks.size(); }

  void Add(const Code& code, const Op& op) {
    const std::span own(code.recipes + recipes.size(), RecipesOf(op));
    const bool varies =
        !own.empty() && std::any_of(code.factors + own.front().begin, code.factors + own.back().end,
                                    [](const Factor& factor) { return factor.summands > 0; });
    ops.push_back(varies ? count() : kNoProbes);
    for (const Recipe& recipe : own) {
      const uint32_t first = count();
      recipes.push_back(varies ? first : kNoProbes);
      if (recipe.kind != Recipe::Kind::kTurns) {
        masks.resize(first + (varies ? ProbesOf(op) : 0));
        continue;
      }
      const GadgetGroup& group = code.groups[groups.size()];
      for (uint32_t i = recipe.begin; varies && i < recipe.end; ++i)
        masks.push_back(group.signs | uint32_t{code.factors[i].entry} << group.shift);
      groups.push_back({first, count()});
    }
  }

  static uint32_t RecipesOf(const Op& op) {
    if (!op.has_gadgets()) return op.kind() == Op::Kind::kFlip ? 0 : 1;
    uint32_t groups = 0;
    for (uint32_t i = 0; i < op.classes(); ++i) groups += op.GroupsInClass(i);
    return groups;
  }

  static uint32_t ProbesOf(const Op& op) {
    return op.is(Op::Kind::kTable) ? kRegisterAmplitudes
                                   : kProbesOfQubit * std::popcount(op.targets());
  }
};

// Calls `visit(gradient, use)` for every use, with the index of the gradient that it adds to. A
// value that only reads an input stands for its column.
template <typename Visit>
void ForUses(const Code& code, const GradientOffsets& gradients, Visit visit) {
  const auto add = [&](Source source, Use use) {
    const uint32_t index = source.index();
    if (source.table() == Source::Table::kWeights) visit(gradients.weights + index, use);
    if (source.table() != Source::Table::kValues) return;
    const bool is_input = index < code.levels[0];
    visit(is_input ? gradients.columns + code.instructions[index].a.index()
                   : gradients.values + index,
          use);
  };
  for (uint32_t i = 0; i < gradients.values; ++i) {
    for (uint32_t k = 0; k < code.factors[i].summands; ++k) {
      const Summand& summand = code.summands[code.factors[i].first + k];
      add(summand.source, {Use::As::kSummand, summand.scale, i});
    }
  }
  for (uint32_t i = code.levels[0]; i < gradients.weights - gradients.values; ++i) {
    const Instruction& instruction = code.instructions[i];
    add(instruction.a, {Use::As::kFirstOperand, 1, i});
    if (OperandsOf(instruction.function) == 2) add(instruction.b, {Use::As::kSecondOperand, 1, i});
  }
}

}  // namespace

UseTables UsesOf(const Code& code, const GradientOffsets& gradients) {
  std::vector<uint32_t> first_uses(gradients.end - gradients.values + 1);
  ForUses(code, gradients,
          [&](uint32_t gradient, Use /*use*/) { ++first_uses[gradient - gradients.values]; });
  std::partial_sum(first_uses.begin(), first_uses.end(), first_uses.begin());
  std::vector<Use> uses(first_uses.back());
  ForUses(code, gradients, [&](uint32_t gradient, Use use) {
    uses[--first_uses[gradient - gradients.values]] = use;
  });
  return {std::move(first_uses), std::move(uses)};
}

absl::StatusOr<Adjoint> Adjoint::From(const Circuit& circuit, uint64_t memory) {
  ABSL_ASSIGN_OR_RETURN(auto inverse, Compiled::From(circuit, Direction::kBackward, memory));
  Adjoint out;
  out.inverse_ = std::move(inverse);
  const Code code = out.inverse_.At(out.inverse_.tables().data(), nullptr);
  ProbeTables probes;
  for (const Pass& pass : out.inverse_.passes()) {
    const uint32_t first = probes.count();
    for (uint32_t i = pass.first_op; i < code.rounds[pass.end_round - 1].end; ++i)
      probes.Add(code, code.ops[i]);
    out.probes_.push_back({first, probes.count()});
  }

  const Size& size = out.inverse_.size();
  GradientOffsets& gradients = out.gradients_;
  gradients.values = probes.recipes.empty() ? 0 : code.recipes[probes.recipes.size() - 1].end;
  gradients.weights = gradients.values + size.values;
  gradients.columns = gradients.weights + size.weights;
  gradients.end = gradients.columns + size.columns_read;
  const auto [first_uses, uses] = UsesOf(code, gradients);
  out.uses_ = uses.size();
  out.tables_ =
      Packed::Of(probes.ops, probes.recipes, probes.groups, probes.masks, first_uses, uses);
  return out;
}

uint64_t Adjoint::bytes() const {
  return sizeof(*this) + inverse_.bytes() + probes_.capacity() * sizeof(ProbeRange) +
         tables().size();
}

AdjointCode Adjoint::At(const std::byte* tables) const {
  AdjointCode code = {.gradients = gradients_};
  tables_.Find(tables, code.op_probes, code.recipe_probes, code.group_probes, code.probe_masks,
               code.first_uses, code.uses);
  return code;
}

}  // namespace ketstream::kernels::circuit
