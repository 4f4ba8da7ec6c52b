// Each of the compiler's stages, against its text form. kernels/compiler/print.h has the notation.
#include <gmock/gmock.h>

#include "kernels/circuit/print.h"
#include "kernels/compiler/disassembler.h"
#include "kernels/compiler/lower.h"
#include "kernels/compiler/print.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {
namespace {

using kernels::circuit::Circuit;
using kernels::circuit::Direction;

// Each text starts with a line break, so that the expected ones can start on a line of their own.
std::string SourceText(const Circuit& source) { return "\n" + TextOf(source); }

kernels::circuit::Lowered LoweredOf(const Circuit& source, Direction direction) {
  return *Lower(source, *CompileExpressions(source), direction,
                kernels::circuit::kMostCompileBytes);
}

std::string LoweredText(const Circuit& source, Direction direction = Direction::kForward) {
  return "\n" + TextOf(LoweredOf(source, direction));
}

std::string ScheduleText(const Circuit& source) {
  std::string text = "\n";
  Schedule(LoweredOf(source, Direction::kForward).primitives, static_cast<int>(source.qubits),
           false, [&](const kernels::circuit::PassPlan& pass) { text += TextOf(pass); });
  return text;
}

std::string ProgramText(const Circuit& source, Direction direction = Direction::kForward,
                        size_t most_bytes = SIZE_MAX) {
  return "\n" + Disassemble(*kernels::circuit::Compiled::From(source, direction), most_bytes);
}

// It has something for each stage to do.
Circuit Example() {
  CircuitBuilder builder(3, 2);
  builder.Rotate("Y", {0},
                 builder.Of(Function::kMultiply, {builder.Input(0), builder.NewWeight()}));
  builder.Add(Gate::Kind::kH, {1});
  builder.Cx(0, 1);
  builder.Rotate("Z", {1}, builder.Input(1));
  builder.Cx(0, 1);
  builder.Add(Gate::Kind::kX, {2}, {0}).open_controls = {1};
  builder.Rotate("Y", {2}, builder.NewWeight());
  builder.Rotate("Z", {2}, builder.Constant(std::numbers::pi));
  return builder.circuit;
}

// Its gates don't fit one tile.
Circuit Ladder() {
  CircuitBuilder builder(14);
  builder.Add(Gate::Kind::kH, {0});
  for (uint32_t qubit = 0; qubit < 13; ++qubit)
    builder.Rotate("X", {qubit + 1}, builder.Input(0)).controls = {qubit};
  return builder.circuit;
}

Circuit Diagonals() {
  CircuitBuilder builder(6);
  for (const auto& [first, second] : {std::pair(0U, 1U), {0, 5}, {1, 5}, {2, 3}, {2, 4}, {4, 5}})
    builder.Rotate("ZZ", {first, second}, builder.NewWeight());
  builder.Rotate("X", {2}, builder.Input(0));
  return builder.circuit;
}

TEST(StagesTest, Source) {
  EXPECT_EQ(SourceText(Example()), R"(
3 qubits, 2 inputs, 2 weights; qubit 0 is the lowest bit; starts from |0>
n2 = x[0] * w[0]
rotation Y(n2) q0
h q1
x q1 if q0
rotation Z(x[1]) q1
x q1 if q0
x q2 if q0 !q1
rotation Y(w[1]) q2
rotation Z(3.141592653589793) q2
)");
}

TEST(StagesTest, ExpressionsKeepOnlyWhatDependsOnTheRow) {
  const auto expressions = *CompileExpressions(Example());
  EXPECT_EQ("\n" + TextOf(expressions.instructions, expressions.constants.data()), R"(
v0 = x[0]
v1 = x[1]
v2 = v0 * w[0]
)");
}

// The first gate on each qubit becomes its start, CX RZ CX becomes one gadget, and the last two
// rotations are fused.
TEST(StagesTest, LoweringFusesAndCancels) {
  EXPECT_EQ(LoweredText(Example()), R"(
start q0: expY(-0.5 v2)
start q1: h
gadget q0 q1: -0.5 v1
flip q2 if q0 !q1
dense q2: expY(-0.5 w[1]) expZ(-0.25 turn)
)");
}

// The gadget may come first, since it commutes with both gates on q2.
TEST(StagesTest, BackwardPassUndoesEveryGate) {
  EXPECT_EQ(LoweredText(Example(), Direction::kBackward), R"(
gadget q0 q1: 0.5 v1
dense q2: expZ(0.25 turn) expY(0.5 w[1])
flip q2 if q0 !q1
dense q0: expY(0.5 v2)
dense q1: h
)");
}

TEST(StagesTest, ScheduleTakesTwelveQubitsForAPassAndFourForARound) {
  EXPECT_EQ(ScheduleText(Ladder()), R"(
pass on q0-q11, which starts the state
  round on q1-q4
    dense q1 if q0: expX(-0.5 v0)
    dense q2 if q1: expX(-0.5 v0)
    dense q3 if q2: expX(-0.5 v0)
    dense q4 if q3: expX(-0.5 v0)
  round on q5-q8
    dense q5 if q4: expX(-0.5 v0)
    dense q6 if q5: expX(-0.5 v0)
    dense q7 if q6: expX(-0.5 v0)
    dense q8 if q7: expX(-0.5 v0)
  round on q8-q11
    dense q9 if q8: expX(-0.5 v0)
    dense q10 if q9: expX(-0.5 v0)
    dense q11 if q10: expX(-0.5 v0)
pass on q0-q9 q12-q13, which loads the state
  round on q8-q9 q12-q13
    dense q12 if q11: expX(-0.5 v0)
    dense q13 if q12: expX(-0.5 v0)
)");
}

TEST(StagesTest, ScheduleFoldsCxIntoAnExchange) {
  CircuitBuilder builder(6);
  builder.Add(Gate::Kind::kH, {0});
  builder.Cx(0, 5);
  builder.Rotate("X", {5}, builder.Input(0));
  EXPECT_EQ(ScheduleText(builder.circuit), R"(
pass on q0-q11, which starts the state
  round on q2-q5
  exchange with flip q5 if q0
  round on q2-q5
    dense q5: expX(-0.5 v0)
  round on q5-q8
)");
}

// The last exchange only arranges the amplitudes so that neighbouring threads store neighbours.
TEST(StagesTest, ProgramStartsFromAProductState) {
  EXPECT_EQ(ProgramText(Example()), R"(
v0 = x[0]
v1 = x[1]
v2 = v0 * w[0]
pass on q0-q11, with 60 coefficients
  start with r0-r3 = q0 q1 q2 q3
    r0: expY(-0.5 v2)
    r1: h
  flip r2 if r0 !r1
  real layer
    r2: expY(-0.5 w[1]) expZ(-0.25 turn)
  gadgets
    Z r0 r1: -0.5 v1
  exchange
  store with r0-r3 = q5 q6 q7 q8
)");
}

TEST(StagesTest, BackwardProgramLoadsTheStateAndMirrorsItsLayers) {
  EXPECT_EQ(ProgramText(Example(), Direction::kBackward), R"(
v0 = x[0]
v1 = x[1]
v2 = v0 * w[0]
pass on q0-q11, with 84 coefficients
  load with r0-r3 = q5 q6 q7 q8
  exchange
  mirror layer
    r2: expZ(0.25 turn) expY(0.5 w[1])
  flip r2 if r0 !r1
  gadgets
    Z r0 r1: 0.5 v1
  real layer
    r0: expY(0.5 v2)
    r1: h
  exchange
  store with r0-r3 = q5 q6 q7 q8
)");
}

// Qubits 0 and 1 are the bits p0 and p1 of a thread's position. Gadgets on register qubits alone
// share one table.
TEST(StagesTest, ProgramGroupsGadgetsByTheirRegisterQubits) {
  EXPECT_EQ(ProgramText(Diagonals()), R"(
v0 = x[0]
pass on q0-q11, with 112 coefficients
  start with r0-r3 = q2 q3 q4 q5
  gadgets
    Z p0 p1: -0.5 w[0]
  gadgets
    Z r3 p0: -0.5 w[1]
    Z r3 p1: -0.5 w[2]
  table
    Z r0 r1: -0.5 w[3]
    Z r0 r2: -0.5 w[4]
    Z r2 r3: -0.5 w[5]
  layer
    r0: expX(-0.5 v0)
  exchange
  store with r0-r3 = q5 q6 q7 q8
)");
}

TEST(StagesTest, LongDisassemblyIsCutAfterAWholeLine) {
  EXPECT_EQ(ProgramText(Ladder(), Direction::kForward, 100), R"(
v0 = x[0]
pass on q0-q11, with 144 coefficients
  start with r0-r3 = q1 q2 q3 q4
    p0: h
...
)");
}

}  // namespace

}  // namespace ketstream::testing
