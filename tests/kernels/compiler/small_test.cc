#include "kernels/compiler/small.h"

#include <gmock/gmock.h>

#include "kernels/compiler/footprint.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {
namespace {

using kernels::circuit::SmallCircuit;

std::optional<SmallCircuit> SmallOf(const kernels::circuit::Circuit& circuit) {
  return SmallCircuit::From(circuit, *CheckAndLower(circuit, kernels::circuit::Direction::kForward,
                                                    kernels::circuit::kMostCompileBytes));
}

TEST(SmallCircuitTest, KnowsWhichGatesDependOnTheRow) {
  CircuitBuilder builder(2);
  builder.Rotate("Y", {0},
                 builder.Of(Function::kMultiply, {builder.NewWeight(), builder.Input(0)}));
  builder.Add(Gate::Kind::kH, {1});
  builder.Cx(0, 1);
  builder.Rotate("X", {1}, builder.Of(Function::kSin, {builder.NewWeight()}));
  const SmallCircuit small = SmallOf(builder.circuit).value_or(SmallCircuit());

  const kernels::circuit::SmallCode code = small.At(small.tables().data(), nullptr);
  std::vector<std::string> reads;
  for (const auto& [gate, begin, end, is_gadget] : std::span(code.recipes, code.counts.recipes)) {
    const char* trained =
        gate.probe != kernels::circuit::SmallGate::kNoProbes ? "weights" : "nothing";
    reads.emplace_back(gate.depends_on_row ? "row" : trained);
  }
  EXPECT_THAT(reads, ::testing::ElementsAre("row", "nothing", "weights"));
  EXPECT_EQ(code.counts.start_gates, 2);
}

TEST(SmallCircuitTest, FlipsTakeNoSweepAndTwoMatricesShareOne) {
  const auto counts = SmallOf(LayersCircuit(4, 3, "all")).value_or(SmallCircuit()).counts();
  EXPECT_EQ(counts.start_sweeps, 2);
  EXPECT_EQ(counts.sweeps, 6);
}

TEST(SmallCircuitTest, WideOrDeepCircuitIsLeftToTheTiles) {
  EXPECT_TRUE(SmallOf(LayersCircuit(12, 20)));
  EXPECT_FALSE(SmallOf(LayersCircuit(13, 1)));
  EXPECT_TRUE(SmallOf(LayersCircuit(2, 300)));
  EXPECT_FALSE(SmallOf(LayersCircuit(2, 600)));
}

}  // namespace
}  // namespace ketstream::testing
