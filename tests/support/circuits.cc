#include "tests/support/circuits.h"

#include <algorithm>
#include <numbers>
#include <numeric>

namespace ketstream::testing {
namespace {

using kernels::circuit::Circuit;

double Uniform(Random& random) { return std::uniform_real_distribution(-3.0, 3.0)(random); }

// By Gram-Schmidt. Some have only one entry in each row, as many real gates do.
std::vector<Value> RandomUnitary(size_t size, Random& random) {
  std::vector<Value> m(size * size);
  std::vector<size_t> places(size);
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, random);
  const int64_t style = Between(random, 0, 3);
  for (size_t i = 0; i < size; ++i) {
    const std::span row = std::span(m).subspan(i * size, size);
    for (size_t k = 0; k < size; ++k) {
      if (style != 0 || k == places[i])
        row[k] = {Uniform(random), style == 1 ? 0 : Uniform(random)};
    }
    const auto overlap = [&](size_t j) {
      Value sum = 0;
      for (size_t k = 0; k < size; ++k) sum += std::conj(m[j * size + k]) * row[k];
      return sum;
    };
    for (size_t j = 0; j < 2 * i; ++j) {
      const Value part = overlap(j % i);
      for (size_t k = 0; k < size; ++k) row[k] -= part * m[j % i * size + k];
    }
    const double norm = std::sqrt(overlap(i).real());
    for (Value& each : row) each /= norm;
  }
  return m;
}

uint32_t RandomAngle(CircuitBuilder& builder, Random& random, bool reads_row, int depth = 2) {
  const auto operand = [&] { return RandomAngle(builder, random, reads_row, depth - 1); };
  if (depth == 0 || Between(random, 0, 1) == 0) {
    const int64_t leaf = Between(random, 0, 3);
    if (leaf == 0) return builder.Constant(Uniform(random));
    if (leaf == 1 || !reads_row) return builder.NewWeight();
    return builder.Input(Between(random, 0, static_cast<int64_t>(builder.circuit.inputs) - 1));
  }
  const auto function = static_cast<Function>(
      Between(random, static_cast<int>(Function::kAdd),
              static_cast<int>(kernels::circuit::NamesOf<Function>().size()) - 1));
  // From 0.1 to 0.9, which is well inside every domain.
  const auto tame = [&] {
    const uint32_t wave = builder.Of(Function::kSin, {operand()});
    return builder.Of(
        Function::kAdd,
        {builder.Constant(0.5), builder.Of(Function::kMultiply, {builder.Constant(0.4), wave})});
  };
  if (OperandsOf(function) == 2)
    return builder.Of(function, {function == Function::kPower ? tame() : operand(), tame()});
  return builder.Of(
      function, {function >= Function::kTan && function <= Function::kSqrt ? tame() : operand()});
}

void AddRandomGate(CircuitBuilder& builder, Random& random, Gate::Kind kind, bool reads_row) {
  std::vector<uint32_t> free(builder.circuit.qubits);
  std::iota(free.begin(), free.end(), 0);
  std::ranges::shuffle(free, random);
  const auto take = [&](int64_t count) {
    Gate::Qubits taken;
    for (; count > 0 && !free.empty(); --count, free.pop_back()) taken.push_back(free.back());
    return taken;
  };
  if (kind == Gate::Kind::kSwap && free.size() < 2) return;
  Gate gate = {.kind = kind, .qubits = take(kind == Gate::Kind::kPhase ? 0 : 1)};
  const int64_t more = Between(random, 0, 1);
  if (kind == Gate::Kind::kSwap || (kind == Gate::Kind::kMatrix && more == 1 && !free.empty()))
    gate.qubits.push_back(take(1)[0]);
  if (kind == Gate::Kind::kMatrix) gate.matrix = RandomUnitary(2 * gate.qubits.size(), random);
  if (kind == Gate::Kind::kRotation) {
    for (const uint32_t each : take(more * Between(random, 0, 3))) gate.qubits.push_back(each);
    for (size_t i = 0; i < gate.qubits.size(); ++i) gate.paulis += "IXYYZZZ"[Between(random, 0, 6)];
  }
  if (kind == Gate::Kind::kRotation || kind == Gate::Kind::kPhase)
    gate.angle = RandomAngle(builder, random, reads_row);
  constexpr std::array kControls = {0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 5};
  for (const uint32_t each : take(kControls[Between(random, 0, kControls.size() - 1)])) {
    (Between(random, 0, 3) == 0 ? gate.open_controls : gate.controls).push_back(each);
  }
  builder.circuit.gates.push_back(gate);
}

}  // namespace

uint32_t CircuitBuilder::Add(kernels::circuit::Node node) {
  circuit.nodes.push_back(std::move(node));
  return circuit.nodes.size() - 1;
}

uint32_t CircuitBuilder::NewWeight() {
  return Add({.function = Function::kWeight, .index = static_cast<uint32_t>(circuit.weights++)});
}

Gate& CircuitBuilder::Add(Gate::Kind kind, Gate::Qubits qubits, Gate::Qubits controls) {
  return circuit.gates.emplace_back(
      Gate{.kind = kind, .qubits = std::move(qubits), .controls = std::move(controls)});
}

Gate& CircuitBuilder::Rotate(std::string paulis, Gate::Qubits qubits, uint32_t angle) {
  Gate& gate = Add(Gate::Kind::kRotation, std::move(qubits));
  gate.paulis = std::move(paulis);
  gate.angle = angle;
  return gate;
}

Circuit LayersCircuit(int qubits, int layers, std::string_view pairs) {
  const auto n = static_cast<uint32_t>(qubits);
  CircuitBuilder builder(qubits, n);
  for (int layer = 0; layer < layers; ++layer) {
    for (uint32_t q = 0; q < n; ++q) {
      builder.Rotate("Y", {q},
                     builder.Of(Function::kMultiply, {builder.NewWeight(), builder.Input(q)}));
      builder.Rotate("Z", {q}, builder.NewWeight());
    }
    for (uint32_t q = 0; q + 1 < n; ++q) {
      for (uint32_t other = q + 1; other < (pairs == "all" ? n : q + 2); ++other)
        builder.Cx(q, other);
    }
    if (pairs == "ring" && n > 1) builder.Cx(n - 1, 0);
  }
  return builder.circuit;
}

Circuit ZzCircuit(int qubits, int reps) {
  const auto n = static_cast<uint32_t>(qubits);
  CircuitBuilder builder(qubits, n);
  const auto twice = [&](uint32_t node) {
    return builder.Of(Function::kMultiply, {builder.Constant(2), node});
  };
  std::vector<uint32_t> singles;
  std::vector<uint32_t> shifted;
  std::vector<uint32_t> pairs;
  for (uint32_t q = 0; q < n; ++q) {
    singles.push_back(twice(builder.Input(q)));
    shifted.push_back(
        builder.Of(Function::kSubtract, {builder.Constant(std::numbers::pi), builder.Input(q)}));
    for (uint32_t j = 0; j < q; ++j)
      pairs.push_back(twice(builder.Of(Function::kMultiply, {shifted[j], shifted[q]})));
  }
  for (int rep = 0; rep < reps; ++rep) {
    for (uint32_t q = 0; q < n; ++q) {
      builder.Add(Gate::Kind::kH, {q});
      builder.Phase(singles[q], {q});
    }
    for (uint32_t j = 0; j < n; ++j) {
      for (uint32_t k = j + 1; k < n; ++k) {
        builder.Cx(j, k);
        builder.Phase(pairs[k * (k - 1) / 2 + j], {k});
        builder.Cx(j, k);
      }
    }
  }
  return builder.circuit;
}

Circuit RandomCircuit(int qubits, int gates, Random& random) {
  CircuitBuilder builder(qubits, Between(random, 1, 5));
  Circuit& circuit = builder.circuit;
  circuit.qubit0_is_high = Between(random, 0, 1) == 0;
  if (Between(random, 0, 3) == 0) {
    circuit.amplitude_pad = Value(Uniform(random), Uniform(random));
    circuit.inputs = Between(random, 1, int64_t{1} << std::min(qubits, 13));
  } else {
    for (int q = 0; q < qubits; ++q)
      builder.Rotate("X", {static_cast<uint32_t>(q)}, builder.Constant(Uniform(random)));
  }
  const bool reads_row = !circuit.amplitude_pad || Between(random, 0, 1) == 0;
  // Some circuits are mostly of one kind, so that long runs of terms or of flips come about.
  const auto any_kind = [&] {
    return static_cast<Gate::Kind>(Between(random, 0, static_cast<int>(Gate::Kind::kSwap)));
  };
  const Gate::Kind favourite = any_kind();
  while (std::ssize(circuit.gates) < gates) {
    const int64_t choice = Between(random, 0, 5);
    if (choice == 0 && circuit.gates.size() > 2) {
      // A gate that comes again soon may cancel.
      const Gate again = circuit.gates[circuit.gates.size() - Between(random, 1, 3)];
      circuit.gates.push_back(again);
    } else {
      const std::array kinds = {any_kind(), any_kind(),     favourite,
                                favourite,  Gate::Kind::kX, Gate::Kind::kRotation};
      AddRandomGate(builder, random, kinds[choice], reads_row);
    }
  }
  return circuit;
}

Batch BatchFor(Circuit circuit, kernels::Request request, Random& random) {
  request.encoding = "amplitude";
  request.qubits = circuit.qubits;
  request.columns = circuit.inputs;
  Batch batch = RandomBatch(request, random, 3);
  batch.request.encoding = kernels::kCircuitName;
  batch.request.weights.resize(circuit.weights);
  std::ranges::generate(batch.request.weights, [&] { return Uniform(random); });
  batch.request.circuit = std::make_shared<const Circuit>(std::move(circuit));
  return batch;
}

}  // namespace ketstream::testing
