// The operation that gives text: what a circuit has been compiled to. It runs no kernel.
#include <algorithm>

#include "common/error.h"
#include "kernels/compiler/disassembler.h"
#include "kernels/encodings/catalogue.h"
#include "kernels/operations/explain/explanation.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

constexpr uint64_t kMostExplanationBytes = uint64_t{16} << 10U;
constexpr uint64_t kMostDisassemblyBytes = uint64_t{1} << 20U;

absl::StatusOr<Task> CheckExplain(Plan plan, const Arguments& arguments) {
  if (plan.program->encoding != kCircuitName)
    return Error(Cause::kBadEncoding,
                 "only a circuit can be explained, and not a built-in encoding");
  if (plan.shape.rows != 0) return Error(Cause::kBadShape, "an explanation takes no rows");
  const NamedArray rows = RowsOf(plan.shape);
  return Task{std::move(plan), PackedArrays::Unaligned(rows), {}, arguments.disassemble};
}

class Explanation : public Work {
 public:
  static std::shared_ptr<Work> For(
      const Backend& backend, const Task& task,
      Places /*places*/) {  // NOLINT(performance-unnecessary-value-param)
    return std::make_shared<Explanation>(backend, task.plan, std::any_cast<bool>(task.checked));
  }

  Explanation(const Backend& backend, Plan plan, bool disassembles)
      : Work(std::move(plan), 0), backend_(backend), disassembles_(disassembles) {
    Layout layout;
    layout.Add(Space::kHost, most_bytes());
    AddWeights(layout);
    mutable_need().choices.push_back(layout.size());
  }

  std::string Purpose() const override { return "an explanation"; }
  uint64_t inline_bytes() const override { return 0; }
  void Attach(Grant grant) override { text_.data = std::move(grant.blocks.host); }
  std::span<std::byte> InlineInput(uint64_t /*offset*/) override { return {}; }

  Output FinishPart() override {
    CountOutput(text_.bytes);
    return std::move(text_);
  }

 private:
  uint64_t most_bytes() const {
    return kMostExplanationBytes + (disassembles_ ? kMostDisassemblyBytes : 0);
  }

  void PlanPart(Agenda& /*agenda*/) override {
    std::string text = ExplanationOf(plan(), backend_);
    if (disassembles_)
      text += "\n" +
              Disassemble(*std::get<Interpreted>(plan().family()).compiled, kMostDisassemblyBytes);
    text_.bytes = std::min<uint64_t>(text.size(), most_bytes());
    std::ranges::copy(std::as_bytes(std::span(text)).first(text_.bytes), text_.data.get());
  }

  const Backend& backend_;
  const bool disassembles_;
  Output text_;
};

}  // namespace

// Explain takes any circuit that expectations do, so also a chain that is too wide for states.
const Operation operations::kExplain = {
    "explain", {CompileFor::Reads::kPauliStrings}, CheckExplain, Explanation::For};

}  // namespace ketstream::kernels
