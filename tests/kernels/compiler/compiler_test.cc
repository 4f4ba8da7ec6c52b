// The circuit compiler by itself: what it refuses, and how much it saves.
#include <gmock/gmock.h>

#include "common/error.h"
#include "kernels/compiler/compiled.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {
namespace {

namespace circuit = kernels::circuit;
using circuit::Compiled;
using circuit::Op;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Refusal(const circuit::Circuit& source) {
  const absl::Status status = Compiled::From(source).status();
  return std::string(NameOf(DetailsOf(status).cause)) + ": " + std::string(status.message());
}

std::vector<Op::Kind> OpsOf(const circuit::Circuit& source,
                            circuit::Direction direction = circuit::Direction::kForward) {
  const Compiled compiled = *Compiled::From(source, direction);
  const circuit::Code code = compiled.At(compiled.tables().data(), nullptr);
  std::vector<Op::Kind> kinds;
  for (const Op& op :
       std::span(code.ops, code.rounds[compiled.passes().back().end_round - 1].end)) {
    kinds.push_back(op.kind());
  }
  return kinds;
}

TEST(CompilerTest, BadGateIsNamed) {
  using Kind = Gate::Kind;
  const std::vector<std::pair<Gate, std::string>> cases = {
      {{.qubits = {3}}, "it names qubit 3, but the circuit's are 0 to 2"},
      {{.qubits = {1}, .open_controls = {1}}, "it names qubit 1 twice"},
      {{.qubits = {0, 1}}, "it acts on 1 qubits, but names 2"},
      {{.kind = Kind::kSwap, .qubits = {0}}, "it acts on 2 qubits, but names 1"},
      {{.qubits = {0}, .angle = 0}, "only a rotation or a phase has an angle"},
      {{.qubits = {0}, .paulis = "X"}, "only a rotation has paulis"},
      {{.qubits = {0}, .matrix = {1}}, "only a matrix gate has a matrix"},
      {{.kind = Kind::kPhase}, "it has no angle"},
      {{.kind = Kind::kPhase, .angle = 1}, "its angle is node 1, but there are only 1"},
      {{Kind::kRotation, {0}, "x\n", 0}, R"(its paulis, "x\n", are not all I, X, Y or Z)"},
      {{Kind::kRotation, {0}, "XX", 0}, "it acts on 2 qubits, but names 1"},
      {{.kind = Kind::kMatrix, .qubits = {0, 1, 2}}, "a matrix acts on 1 or 2 qubits, not 3"},
      {{.kind = Kind::kMatrix, .qubits = {0}, .matrix = {1}}, "its matrix has 1 entries, not 4"},
      {{.kind = Kind::kMatrix, .qubits = {0}, .matrix = {1, 1, 0, 1}}, "its matrix is not unitary"},
      {{.kind = Kind::kMatrix, .qubits = {0}, .matrix = {NAN, 0, 0, 1}},
       "its matrix is not unitary"},
  };
  for (const auto& [gate, complaint] : cases) {
    CircuitBuilder builder(3);
    builder.Rotate("X", {0}, builder.Input(0));
    builder.circuit.gates.emplace_back(gate).label = "mine";
    EXPECT_EQ(Refusal(builder.circuit), "bad_encoding: gate 1 (\"mine\"): " + complaint);
  }
}

TEST(CompilerTest, BadNodeNamesItsGate) {
  const std::vector<std::pair<circuit::Node, std::string>> cases = {
      {{.value = INFINITY}, ", node 1: inf is not a finite number"},
      {{.function = Function::kInput, .index = 1},
       ", node 1: it reads input 1, but angles have only 1"},
      {{.function = Function::kWeight}, ", node 1: it reads weight 0, but angles have only 0"},
      {{.function = Function::kAdd, .operands = {0}}, ", node 1: add takes 2 operands, not 1"},
      {{.function = Function::kSin, .operands = {1}},
       ", node 1: its operand 1 is not an earlier node"},
      {{.function = Function::kLog, .operands = {0}}, ": log(-2) is not a finite number"},
  };
  for (const auto& [node, complaint] : cases) {
    CircuitBuilder builder(1);
    builder.Phase(builder.Constant(-2), {});
    builder.Phase(builder.Of(Function::kCos, {builder.Add(node)}), {});
    EXPECT_THAT(Refusal(builder.circuit), HasSubstr("bad_encoding: gate 1" + complaint));
  }
}

TEST(CompilerTest, BadSizes) {
  EXPECT_THAT(Refusal({.qubits = 4097, .inputs = 1}), HasSubstr("1 to 4096 qubits, not 4097"));
  EXPECT_THAT(Refusal({.qubits = 1}), HasSubstr("1 or more inputs"));
  EXPECT_THAT(Refusal({.qubits = 1, .inputs = 3, .amplitude_pad = 0}), HasSubstr("don't fit"));
  EXPECT_THAT(Refusal({.qubits = 1, .inputs = 1, .amplitude_pad = NAN}), HasSubstr("pad_with"));
  EXPECT_THAT(Refusal({.qubits = 1, .inputs = circuit::kMaxInputs + 1}), HasSubstr("too_large"));
  EXPECT_THAT(Refusal({.qubits = 1, .inputs = 1, .weights = circuit::kMaxWeights + 1}),
              HasSubstr("too_large"));
}

TEST(CompilerTest, EachLimitIsReachedAndThenRefused) {
  CircuitBuilder deep(1);
  uint32_t node = deep.Input(0);
  for (uint64_t i = 0; i < circuit::kMaxNesting; ++i) node = deep.Of(Function::kSin, {node});
  deep.Phase(node, {0});
  EXPECT_EQ(Compiled::From(deep.circuit)->size().levels, circuit::kMaxNesting + 1);
  deep.Phase(deep.Of(Function::kSin, {node}), {0});
  EXPECT_EQ(Refusal(deep.circuit),
            "too_large: gate 1, node 4097: it is nested more than 4096 deep");

  Random random(1);
  circuit::Circuit many = RandomCircuit(30, circuit::kMaxGates, random);
  many.weights = std::min(many.weights, circuit::kMaxWeights);
  for (circuit::Node& each : many.nodes) each.index %= circuit::kMaxWeights;
  EXPECT_EQ(Compiled::From(many).status(), absl::OkStatus());
  many.gates.emplace_back();
  EXPECT_EQ(Refusal(many), "too_large: the circuit has 200001 gates and the limit is 200000");

  CircuitBuilder heavy(8);
  for (uint32_t i = 0; i < 130'000; ++i) heavy.Rotate("ZZ", {0, 1}, 0).controls = {2, 3, 4};
  heavy.Input(0);
  EXPECT_THAT(Refusal(heavy.circuit), HasSubstr("too_large: up to gate 125000, the circuit"));
}

TEST(CompilerTest, FirstLayerIsTheStartAndLaterRunsAreFused) {
  CircuitBuilder builder(8, 1);
  const auto run = [&](const char* second) {
    builder.Rotate("Y", {2}, builder.Input(0));
    builder.Add(Gate::Kind::kH, {2});
    builder.Rotate(second, {2}, builder.NewWeight());
  };
  run("Z");
  builder.Cx(2, 5);
  builder.Add(Gate::Kind::kSwap, {0, 7});
  EXPECT_THAT(OpsOf(builder.circuit), ElementsAre());
  run("Y");
  EXPECT_THAT(OpsOf(builder.circuit), ElementsAre(Op::Kind::kRealLayer));
  run("X");
  EXPECT_THAT(OpsOf(builder.circuit), ElementsAre(Op::Kind::kLayer));
}

TEST(CompilerTest, InverseOfARealLayerIsItsMirror) {
  const circuit::Circuit layers = LayersCircuit(4, 2);
  EXPECT_THAT(OpsOf(layers), ElementsAre(Op::Kind::kRealLayer));
  EXPECT_THAT(OpsOf(layers, circuit::Direction::kBackward),
              ElementsAre(Op::Kind::kMirrorLayer, Op::Kind::kMirrorLayer));
}

TEST(CompilerTest, DiagonalLayersAreMerged) {
  const std::vector<Op::Kind> ops = OpsOf(ZzCircuit(12));
  EXPECT_EQ(std::ranges::count(ops, Op::Kind::kFlip), 0);
  // Of the 132 pairs, with one op for five classes and a table for each of the two layers.
  EXPECT_LE(std::ranges::count_if(ops, [](Op::Kind op) { return op >= Op::Kind::kGadgets; }), 4);
}

TEST(CompilerTest, PassesGoAsDeepAsTheirQubitsAllow) {
  for (const auto& [qubits, passes] : {std::pair(12, 1), {16, 2}, {20, 3}}) {
    EXPECT_EQ(Compiled::From(LayersCircuit(qubits, 4))->passes().size(), passes) << qubits;
  }
}

TEST(CompilerTest, UnneededNodesCostNothingAndCannotFail) {
  CircuitBuilder builder(1, 2);
  builder.Of(Function::kLog, {builder.Input(1)});
  builder.Of(Function::kLog, {builder.Constant(0)});
  builder.Rotate("X", {0}, builder.Of(Function::kSqrt, {builder.Constant(2)}));
  EXPECT_FALSE(Compiled::From(builder.circuit)->has_functions());
}

}  // namespace
}  // namespace ketstream::testing
