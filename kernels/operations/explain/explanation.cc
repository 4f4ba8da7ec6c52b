#include "kernels/operations/explain/explanation.h"

#include <algorithm>
#include <array>
#include <format>

#include "absl/strings/str_join.h"
#include "kernels/compiler/adjoint.h"
#include "kernels/compiler/chain.h"
#include "kernels/compiler/print.h"
#include "kernels/compiler/small.h"
#include "kernels/operations/methods/choice.h"

namespace ketstream::kernels {
namespace {

std::string BytesText(uint64_t bytes) {
  constexpr std::array kUnits = {"bytes", "KiB", "MiB", "GiB"};
  size_t unit = 0;
  auto amount = static_cast<double>(bytes);
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return std::format("{:.4g} {}", amount, kUnits.at(unit));
}

std::string Counted(uint64_t count, std::string_view one, std::string_view ending = "s") {
  return std::format("{} {}{}", count, one, count == 1 ? "" : ending);
}

// A pass's qubits, as the circuit numbers them. A small tile also has bits of the row's number.
uint32_t QubitsOf(const circuit::Pass& pass, const Program& program) {
  uint32_t qubits = 0;
  for (int bit = 0; bit < program.qubits; ++bit)
    qubits |= (pass.mask >> bit & 1U) << (Qubit0IsHigh(program) ? program.qubits - 1 - bit : bit);
  return qubits;
}

std::string PassesText(const circuit::Compiled& compiled, const Program& program) {
  constexpr size_t kMostListed = 20;
  const circuit::Code code = compiled.At(compiled.tables().data(), nullptr);
  const std::span<const circuit::Pass> passes = compiled.passes();
  std::string text;
  for (size_t i = 0; i < std::min(passes.size(), kMostListed); ++i) {
    const circuit::Pass& pass = passes[i];
    text += std::format("  pass {}: {} in {}, on {}\n", i,
                        Counted(code.rounds[pass.end_round - 1].end - pass.first_op, "op"),
                        Counted(pass.end_round - pass.begin_round, "round"),
                        circuit::RangesText(QubitsOf(pass, program)));
  }
  return passes.size() > kMostListed ? text + "  ...\n" : text;
}

// The values of a row's expressions, and the coefficients of one pass.
uint64_t AngleBytes(const circuit::Size& size, const Shape& shape) {
  return sizeof(double) * size.values + SizeOf(shape.output) / 2 * size.pass_coefficients;
}

std::string StatesText(const Plan& plan, const circuit::Compiled& compiled) {
  const Program& program = *plan.program;
  const Shape& shape = plan.shape;
  const std::string text = std::format(
      "States: {} over each state\n{}  memory for each row: {} for its state, and {} for its "
      "angles\n",
      Counted(compiled.passes().size(), "pass", "es"), PassesText(compiled, program),
      BytesText(shape.state_bytes()), BytesText(AngleBytes(compiled.size(), shape)));
  if (program.adjoint == nullptr)
    return text + "Gradient: none, since its backward pass is past a limit\n";
  const circuit::Adjoint& adjoint = *program.adjoint;
  const uint64_t probes = adjoint.probes().empty() ? 0 : adjoint.probes().back().end;
  return text + std::format(
                    "Gradient: those, and {} back over the state and its cotangent\n  memory for "
                    "each row: {} for the two, and {} for its angles and their gradients\n",
                    Counted(adjoint.inverse().passes().size(), "pass", "es"),
                    BytesText(2 * shape.state_bytes()),
                    BytesText(AngleBytes(adjoint.inverse().size(), shape) +
                              sizeof(double) * (probes + adjoint.gradients().end)));
}

std::string SmallText(const Plan& plan, const Backend& backend) {
  using Result = SmallRun::Result;
  if (plan.program->small == nullptr) return "";
  std::vector<std::string_view> results;
  for (const auto& [result, name] : {std::pair(Result::kStates, "states"),
                                     {Result::kExpectations, "expectations"},
                                     {Result::kGradients, "gradients"}}) {
    if (backend.IsSmall(plan, result)) results.emplace_back(name);
  }
  const char* engine = backend.traits().space == Space::kHost ? "the CPU" : "this GPU";
  if (results.empty()) return std::format("Small: no, since the passes suit {} better\n", engine);
  const circuit::SmallCounts& counts = plan.program->small->counts();
  return std::format(
      "Small: yes, so {} takes {} over a state that stays on the chip, in the place of passes\n"
      "  for: {}\n",
      engine, Counted(counts.sweeps - counts.start_sweeps, "sweep"), absl::StrJoin(results, ", "));
}

// The choice depends on the observables, and Z on each qubit is the commonest.
std::string MethodText(const Plan& plan, const Backend& backend) {
  const Program& program = *plan.program;
  std::vector<Observable> each_z;
  for (uint32_t qubit = 0; std::cmp_less(qubit, program.qubits); ++qubit)
    each_z.push_back({{1, "Z", {qubit}}});
  const auto chosen = ChooseMethod(program, each_z, std::vector(each_z.size(), Bounds{-1, 1}), true,
                                   MethodChoice::kCheapest);
  const std::string_view title = "Method for Z on each qubit, and its gradient";
  if (!chosen.ok()) return std::format("{}: none. {}\n", title, chosen.status().message());
  const MethodWithTables* own =
      *chosen != nullptr ? (*chosen)->On(backend, plan.shape.output) : nullptr;
  if (own == nullptr)
    return std::format("{}: the state vector, since no other method would be quicker\n", title);
  const Method& method = *own->method;
  const std::string beside = program.qubits <= kMaxQubits
                                 ? std::format(", where the state vector takes {:.0f}",
                                               (*chosen)->state_cost.nanoseconds / 1e3)
                                 : "";
  return std::format("{}: {}\n  estimate for each row: {:.1f} microseconds on a core{}\n", title,
                     method.description, method.cost.nanoseconds / 1e3, beside);
}

std::string ChainText(const Program& program) {
  if (program.chain == nullptr)
    return std::format("Chain for Gram matrices: no, since {}\n", program.why_no_chain);
  const chain::Sites sites = {nullptr, program.qubits, program.chain->bond()};
  return std::format(
      "Chain for Gram matrices: yes, a matrix product state of bond {}\n  memory for each row: "
      "{}\n",
      sites.bond, BytesText(sizeof(Complex<double>) * sites.qubits * sites.site_size()));
}

}  // namespace

std::string ExplanationOf(const Plan& plan, const Backend& backend) {
  const Program& program = *plan.program;
  const circuit::Compiled& compiled = *std::get<Interpreted>(program.family).compiled;
  return std::format(
      "{}, {} and {}, in {}\n{}{}{}{}", Counted(program.qubits, "qubit"),
      Counted(compiled.size().inputs, "input"), Counted(compiled.size().weights, "weight"),
      NameOf(plan.shape.output),
      program.qubits <= kMaxQubits
          ? StatesText(plan, compiled)
          : std::format("States: none, since they take up to {} qubits\n", kMaxQubits),
      SmallText(plan, backend), MethodText(plan, backend), ChainText(program));
}

}  // namespace ketstream::kernels
