#include "kernels/compiler/disassembler.h"

#include <algorithm>
#include <format>

#include "kernels/compiler/print.h"

namespace ketstream::kernels::circuit {
namespace {

// Ops, recipes and gadget groups stand in the same order, so it walks through them together.
class Disassembler {
 public:
  Disassembler(const Compiled& compiled, size_t most_bytes)
      : compiled_(compiled),
        code_(compiled.At(compiled.tables().data(), nullptr)),
        most_bytes_(most_bytes) {}

  std::string Finish() && {
    // No line is shorter than this, so the rest would be cut anyway.
    constexpr size_t kShortestLine = 10;
    const size_t values =
        std::min<size_t>(compiled_.size().values, most_bytes_ / kShortestLine + 1);
    text_ = TextOf(std::span(code_.instructions, values), code_.constants);
    for (const Pass& pass : compiled_.passes()) {
      if (!is_full()) AddPass(pass);
    }
    if (!is_full()) return std::move(text_);
    return text_.substr(0, text_.rfind('\n', most_bytes_) + 1) + "...\n";
  }

 private:
  bool is_full() const { return text_.size() > most_bytes_; }

  static std::string RegistersText(const Order& order) {
    return std::format("r0-r3 = q{} q{} q{} q{}", order[kThreadBits], order[kThreadBits + 1],
                       order[kThreadBits + 2], order[kThreadBits + 3]);
  }

  void AddPass(const Pass& pass) {
    text_ +=
        std::format("pass on {}, with {} coefficients\n  {} with {}\n", RangesText(pass.mask),
                    pass.coefficients, pass.loads ? "load" : "start", RegistersText(pass.first));
    recipe_ = pass.begin_recipe;
    for (uint32_t bit = 0;
         recipe_ < pass.end_recipe && code_.recipes[recipe_].kind == Recipe::Kind::kColumn; ++bit) {
      AddRun(bit < kRegisterQubits ? BitsText('r', 1U << bit)
                                   : BitsText('p', 1U << (bit - kRegisterQubits)),
             NextFactors());
    }
    uint32_t op = pass.first_op;
    for (uint32_t round = pass.begin_round; round < pass.end_round && !is_full(); ++round) {
      if (round > pass.begin_round) text_ += "  exchange\n";
      for (; op < code_.rounds[round].end && !is_full(); ++op) AddOp(code_.ops[op]);
    }
    text_ += std::format("  store with {}\n", RegistersText(pass.last));
  }

  void AddOp(const Op& op) {
    switch (op.kind()) {
      case Op::Kind::kControlled:
        text_ += std::format("  controlled if{}\n", ControlsText(op));
        return AddRun(BitsText('r', op.targets()), NextFactors());
      case Op::Kind::kFlip:
        text_ += std::format("  flip{} if{}\n", BitsText('r', op.targets()), ControlsText(op));
        return;
      case Op::Kind::kLayer:
        return AddLayer("layer");
      case Op::Kind::kRealLayer:
        return AddLayer("real layer");
      case Op::Kind::kMirrorLayer:
        return AddLayer("mirror layer");
      case Op::Kind::kGadgets:
      case Op::Kind::kFiveClasses:
        return AddGadgets(op);
      case Op::Kind::kTable:
        text_ += "  table\n";
        for (const Factor& factor : NextFactors()) AddGadget(factor.entry, 0, factor);
        return;
    }
  }

  // A register qubit is a control if all of the active amplitudes agree on it.
  static std::string ControlsText(const Op& op) {
    uint32_t ones = kRegisterAmplitudes - 1;
    uint32_t zeros = ones;
    for (uint32_t i = 0; i < kRegisterAmplitudes; ++i) {
      if ((op.active_amplitudes() >> i & 1U) == 0) continue;
      ones &= i;
      zeros &= ~i;
    }
    return BitsText('r', ones | zeros, ones) +
           BitsText('p', op.control_mask(), op.control_values());
  }

  void AddLayer(std::string_view name) {
    text_ += std::format("  {}\n", name);
    for (std::span<const Factor> rest = NextFactors(); !rest.empty();) {
      const uint8_t entry = rest.front().entry;
      const auto end =
          std::ranges::find_if(rest, [&](const Factor& each) { return each.entry != entry; });
      AddRun(BitsText('r', 1U << entry), {rest.begin(), end});
      rest = {end, rest.end()};
    }
  }

  void AddGadgets(const Op& op) {
    text_ += op.classes() == 1 ? "  gadgets\n" : "  gadgets of five classes\n";
    uint32_t registers = 0;
    for (uint32_t k = 0; k < kRegisterQubits; ++k)
      registers |= (op.odd_amplitudes() >> (1U << k) & 1U) << k;
    const GadgetGroup* group = code_.groups + op.first_group();
    for (uint32_t number = 0; number < op.classes(); registers = 1U << number++) {
      for (uint32_t i = 0; i < op.GroupsInClass(number); ++i, ++group) {
        for (const Factor& factor : NextFactors())
          AddGadget(registers, uint32_t{factor.entry} << group->shift | group->signs, factor);
      }
    }
  }

  void AddGadget(uint32_t registers, uint32_t position, const Factor& factor) {
    if (is_full()) return;
    text_ += std::format("    Z{}{}: {}\n", BitsText('r', registers), BitsText('p', position),
                         TextOf(GateOf(factor).angle));
  }

  void AddRun(const std::string& qubit, std::span<const Factor> factors) {
    if (factors.empty()) return;
    text_ += std::format("   {}:", qubit);
    for (const Factor& factor : factors) {
      if (!is_full()) text_ += " " + TextOf(GateOf(factor));
    }
    text_ += '\n';
  }

  std::span<const Factor> NextFactors() {
    const Recipe recipe = code_.recipes[recipe_++];
    return {code_.factors + recipe.begin, code_.factors + recipe.end};
  }

  OneQubitGate GateOf(const Factor& factor) const {
    if (factor.axis == Axis::kMatrix) return {.matrix = code_.matrices[factor.first]};
    const Summand* first = code_.summands + factor.first;
    return {factor.axis, {factor.turns, {first, first + factor.summands}}};
  }

  const Compiled& compiled_;
  const Code code_;
  const size_t most_bytes_;
  uint32_t recipe_ = 0;
  std::string text_;
};

}  // namespace

std::string Disassemble(const Compiled& compiled, size_t most_bytes) {
  return Disassembler(compiled, most_bytes).Finish();
}

}  // namespace ketstream::kernels::circuit
