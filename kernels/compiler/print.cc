#include "kernels/compiler/print.h"

#include <bit>
#include <cmath>
#include <format>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/circuit/print.h"

namespace ketstream::kernels::circuit {
namespace {

// An angle never reads a constant, which is folded into its turns.
std::string SourceText(Source source, const double* constants = nullptr) {
  if (source.table() == Source::Table::kWeights) return std::format("w[{}]", source.index());
  if (source.table() == Source::Table::kValues || constants == nullptr)
    return std::format("v{}", source.index());
  return std::format("{}", constants[source.index()]);
}

std::string RunText(const GateRun& run) {
  return absl::StrJoin(
      run, " ", [](std::string* out, const OneQubitGate& gate) { out->append(TextOf(gate)); });
}

std::string PrimitiveText(const Primitive& gate) {
  const auto [mask, values] = gate.controls;
  const std::string controls = mask == 0 ? "" : " if" + BitsText('q', mask, values);
  switch (gate.kind) {
    case Primitive::Kind::kDense:
      return std::format("dense{}{}: {}", BitsText('q', gate.target), controls, RunText(gate.run));
    case Primitive::Kind::kFlip:
      return std::format("flip{}{}", BitsText('q', gate.target), controls);
    case Primitive::Kind::kGadget:
      break;
  }
  return std::format("gadget{}: {}", BitsText('q', mask), TextOf(gate.angle));
}

}  // namespace

std::string TextOf(std::span<const Instruction> instructions, const double* constants) {
  std::string text;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const auto [function, a, b] = instructions[i];
    text +=
        function == Function::kInput
            ? std::format("v{} = x[{}]\n", i, a.index())
            : std::format("v{} = {}\n", i,
                          CallText(function, SourceText(a, constants), SourceText(b, constants)));
  }
  return text;
}

std::string TextOf(const Lowered& lowered) {
  std::string text;
  for (size_t qubit = 0; qubit < lowered.start.size(); ++qubit) {
    if (!lowered.start[qubit].empty())
      text += std::format("start q{}: {}\n", qubit, RunText(lowered.start[qubit]));
  }
  for (const Primitive& gate : lowered.primitives)
    absl::StrAppend(&text, PrimitiveText(gate), "\n");
  return text;
}

std::string TextOf(const PassPlan& pass) {
  std::string text = std::format("pass on {}, which {} the state\n", RangesText(pass.tile),
                                 pass.loads ? "loads" : "starts");
  for (const RoundPlan& round : pass.rounds) {
    for (const Primitive& flip : round.folded)
      text += std::format("  exchange with {}\n", PrimitiveText(flip));
    text += std::format("  round on {}\n", RangesText(round.register_qubits));
    for (const Primitive& gate : round.primitives)
      text += std::format("    {}\n", PrimitiveText(gate));
  }
  return text;
}

std::string TextOf(const Angle& angle) {
  std::string text;
  if (angle.turns != 0 || angle.summands.empty())
    text = std::format("{:.4g} turn",
                       static_cast<double>(static_cast<int64_t>(angle.turns)) * 0x1p-64);
  for (const auto [source, scale] : angle.summands) {
    if (!text.empty()) text += scale < 0 ? " - " : " + ";
    if (text.empty() && scale < 0) text = "-";
    if (std::fabs(scale) != 1) text += std::format("{} ", std::fabs(scale));
    text += SourceText(source);
  }
  return text;
}

std::string TextOf(const OneQubitGate& gate) {
  constexpr std::array kNames = {"expX", "expY", "expZ", "phase"};
  if (gate.axis == Axis::kMatrix) return TextOf(gate.matrix);
  return std::format("{}({})", kNames.at(static_cast<size_t>(gate.axis)), TextOf(gate.angle));
}

std::string BitsText(char letter, uint32_t mask, uint32_t values) {
  std::string text;
  for (; mask != 0; mask &= mask - 1) {
    const int bit = std::countr_zero(mask);
    text += std::format(" {}{}{}", (values >> bit & 1U) != 0 ? "" : "!", letter, bit);
  }
  return text;
}

std::string RangesText(uint32_t mask) {
  std::string text;
  for (uint64_t rest = mask; rest != 0; rest &= rest + (rest & -rest)) {
    const int first = std::countr_zero(rest);
    const int last = first + std::countr_one(rest >> first) - 1;
    text += std::format("{}q{}", text.empty() ? "" : " ", first);
    if (last > first) text += std::format("-q{}", last);
  }
  return text;
}

}  // namespace ketstream::kernels::circuit
