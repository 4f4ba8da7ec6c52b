// Expectations, probabilities and their gradients as problems, and a fixture that checks them
// against the oracle's states and its finite differences.
#pragma once

#include "absl/log/check.h"
#include "common/sizes.h"
#include "kernels/operations/registry.h"
#include "tests/kernels/kernel_test.h"
#include "tests/support/circuits.h"

namespace ketstream::testing {

using kernels::Observable;
using kernels::Operation;
using kernels::Task;
using kernels::operations::kExpectations;
using kernels::operations::kGradient;
using kernels::operations::kProbabilities;
using kernels::operations::kProbabilityGradient;

inline constexpr uint64_t kLargeGroups = uint64_t{1} << 26U;

inline long double OracleExpectation(const std::vector<Exact>& state, const Observable& observable,
                                     const kernels::Program& program) {
  long double total = 0;
  for (const auto& [coefficient, paulis, qubits, matrix] : observable) {
    for (size_t i = 0; i < state.size(); ++i) {
      size_t moved = i;
      Exact factor = coefficient;
      for (size_t k = 0; k < qubits.size(); ++k) {
        const size_t bit =
            1U << (Qubit0IsHigh(program) ? program.qubits - 1 - qubits[k] : qubits[k]);
        if (paulis[k] == 'X' || paulis[k] == 'Y') moved ^= bit;
        if (paulis[k] == 'Y') factor *= Exact(0, (i & bit) != 0 ? -1 : 1);
        if (paulis[k] == 'Z' && (i & bit) != 0) factor = -factor;
      }
      total += (std::conj(state[moved]) * factor * state[i]).real();
    }
  }
  return total;
}

inline std::vector<Exact> OracleProbabilities(const std::vector<Exact>& state,
                                              const std::vector<uint32_t>& measured,
                                              const kernels::Program& program) {
  const bool is_high = Qubit0IsHigh(program);
  std::vector<Exact> probabilities(size_t{1} << measured.size());
  for (size_t i = 0; i < state.size(); ++i) {
    size_t outcome = 0;
    for (size_t k = 0; k < measured.size(); ++k) {
      const size_t value = i >> (is_high ? program.qubits - 1 - measured[k] : measured[k]) & 1U;
      outcome |= value << (is_high ? measured.size() - 1 - k : k);
    }
    probabilities[outcome] += std::norm(state[i]);
  }
  return probabilities;
}

// A batch, and a loss that is linear in its expectations, in its probabilities, or else in its
// states.
struct Problem {
  Task TaskFor(const Operation& operation) const {
    kernels::Request request = batch.request;
    request.use = kGradient.use;
    absl::StatusOr<Task> task = operation.check(*MakePlan(request), {.observables = observables,
                                                                     .row_gradient = true,
                                                                     .measured_qubits = measured,
                                                                     .method = method});
    CHECK_OK(task);
    return *std::move(task);
  }

  bool is_of_states() const { return observables.empty() && measured.empty(); }

  ScalarType value_type() const {
    const ScalarType output = batch.request.output;
    return is_of_states() ? output : kernels::EntryType({.output = output});
  }

  std::vector<std::byte> Input() const {
    std::vector<std::byte> bytes = batch.Bytes();
    bytes.resize(RoundUp(bytes.size(), 16));
    std::ranges::copy(Batch{{.input = value_type()}, cotangents}.Bytes(),
                      std::back_inserter(bytes));
    return bytes;
  }

  std::vector<Exact> ValuesOf(const Batch& moved) const {
    const auto program = *kernels::Compile(batch.request, {});
    std::vector<Exact> values;
    for (uint64_t row = 0; row < moved.request.rows; ++row) {
      const std::vector<Exact> state = OracleState(moved.request, moved.row(row));
      if (observables.empty()) {
        std::ranges::copy(measured.empty() ? state : OracleProbabilities(state, measured, *program),
                          std::back_inserter(values));
      }
      for (const Observable& each : observables)
        values.emplace_back(OracleExpectation(state, each, *program));
    }
    return values;
  }

  // The loss's derivative as the rows and the weights move in a direction.
  double Slope(std::span<const Value> rows, std::span<const Value> weights) const {
    constexpr double kStep = 0x1p-22;
    long double difference = 0;
    for (const double step : {kStep, -kStep}) {
      Batch moved = batch;
      for (size_t i = 0; i < rows.size(); ++i) moved.values[i] += step * rows[i];
      for (size_t i = 0; i < weights.size(); ++i)
        moved.request.weights[i] += step * weights[i].real();
      const std::vector<Exact> values = ValuesOf(moved);
      for (size_t i = 0; i < values.size(); ++i)
        difference += (std::conj(Exact(cotangents[i])) * values[i]).real() / (2 * step);
    }
    return static_cast<double>(difference);
  }

  Batch batch;
  std::vector<Observable> observables;
  std::vector<Value> cotangents;
  std::vector<uint32_t> measured;
  kernels::MethodChoice method = kernels::MethodChoice::kStates;
};

inline std::vector<Value> ValuesIn(std::span<std::byte> bytes, ScalarType type) {
  std::vector<Value> values(bytes.size() / SizeOf(type));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const auto [re, im] = kernels::AnyArray{bytes.data(), type}[i];
    values[i] = {re, im};
  }
  return values;
}

class ProblemTest : public KernelTest {
 protected:
  // They are exact in float32.
  std::vector<Value> RandomValues(size_t count, bool complex) {
    const auto part = [&] { return static_cast<double>(Between(random(), -64, 64)) / 64; };
    std::vector<Value> values(count);
    for (Value& each : values) each = {part(), complex ? part() : 0};
    return values;
  }

  Observable RandomObservable(int64_t qubits, int64_t terms) {
    Observable observable(terms);
    for (auto& term : observable) {
      term.coefficient = RandomValues(1, false)[0].real();
      for (uint32_t q = 0; std::cmp_less(q, qubits); ++q) {
        if (Between(random(), 0, qubits) > 2) continue;
        term.paulis += "IXYZZ"[Between(random(), 0, 4)];
        term.qubits.push_back(q);
      }
    }
    return observable;
  }

  Problem ProblemOf(Batch batch, int64_t observables, int64_t most_terms = 3) {
    Problem problem = {std::move(batch)};
    const kernels::Request& request = problem.batch.request;
    for (int64_t i = 0; i < observables; ++i)
      problem.observables.push_back(
          RandomObservable(request.qubits, Between(random(), 0, most_terms)));
    problem.cotangents = RandomValues(
        request.rows * (observables > 0 ? observables : 1 << request.qubits), observables == 0);
    return problem;
  }

  void Check(const Problem& problem) {
    const kernels::Request& request = problem.batch.request;
    SCOPED_TRACE(Summary(request) + ", observables: " + std::to_string(problem.observables.size()));
    const bool single = request.output == ScalarType::kComplex64 || SizeOf(request.input) == 4;
    const uint64_t group_bytes =
        Between(random(), 0, 1) == 0 ? kLargeGroups : 2 * 32 << request.qubits;
    const Operation& forward = problem.measured.empty() ? kExpectations : kProbabilities;
    const Operation& backward = problem.measured.empty() ? kGradient : kProbabilityGradient;
    if (!problem.is_of_states()) {
      std::vector<std::byte> output =
          backend().Train(forward, problem.TaskFor(forward), problem.batch.Bytes(), group_bytes);
      ASSERT_LE(Distance(ValuesIn(output, problem.value_type()), problem.ValuesOf(problem.batch)),
                single ? 1e-4 : 1e-12);
    }
    const Task task = problem.TaskFor(backward);
    std::vector<std::byte> output = backend().Train(backward, task, problem.Input(), group_bytes);
    for (const bool of_rows : {false, true}) {
      const std::vector<Value> gradient =
          of_rows
              ? ValuesIn(std::span(output).subspan(task.outputs.OffsetOf(1)), request.input)
              : ValuesIn(std::span(output).first(8 * request.weights.size()), ScalarType::kFloat64);
      const std::vector<Value> way =
          RandomValues(gradient.size(), of_rows && IsComplex(request.input));
      double slope = 0;
      double size = 1;
      for (size_t i = 0; i < way.size(); ++i) {
        slope += (std::conj(gradient[i]) * way[i]).real();
        size += std::abs(gradient[i] * way[i]);
      }
      ASSERT_NEAR(slope, of_rows ? problem.Slope(way, {}) : problem.Slope({}, way),
                  size * (single ? 2e-4 : 1e-7))
          << (of_rows ? "rows" : "weights");
    }
  }

  void CheckCircuit(const kernels::circuit::Circuit& circuit, uint64_t rows, int64_t observables) {
    const ScalarType output = kOutputs[Between(random(), 0, 1)];
    Check(ProblemOf(BatchFor(circuit, {.rows = rows, .output = output}, random()), observables));
  }
};

}  // namespace ketstream::testing
