#include "kernels/operations/methods/cone_states.h"

#include <cmath>
#include <format>
#include <map>
#include <numeric>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/gradient/jobs.h"
#include "kernels/operations/methods/jobs.h"
#include "kernels/operations/methods/keys.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {
namespace {

// One cone as a circuit.
struct ConeCircuit {
  circuit::Circuit circuit;
  // Each is one of the circuit's inputs.
  std::vector<NodeAngle> angles;
  // The cone's terms, summed for each of the client's observables in `numbers`.
  std::vector<Observable> observables;
  std::vector<uint32_t> numbers;
  // Equal for cones that differ only in `angles` and `numbers`.
  std::string key;
};

ConeCircuit CircuitOf(const Cone& cone, const circuit::Circuit& whole,
                      const circuit::Expressions& expressions) {
  ConeCircuit out = {{.qubits = std::max<int64_t>(std::ssize(cone.qubits), 1)}};
  for (const uint32_t number : cone.gates) {
    circuit::Gate gate = whole.gates[number];
    // A qubit on which a rotation has I need not be in the cone.
    for (size_t i = gate.paulis.size(); i-- > 0;) {
      if (gate.paulis[i] != 'I') continue;
      gate.paulis.erase(i, 1);
      gate.qubits.erase(gate.qubits.begin() + i);
    }
    for (circuit::Gate::Qubits* list : {&gate.qubits, &gate.controls, &gate.open_controls}) {
      for (uint32_t& qubit : *list) qubit = cone.WireOf(qubit);
    }
    std::array<double, 3> kind_and_angle = {static_cast<double>(gate.kind)};
    if (gate.angle) {
      const circuit::Source source = expressions.sources[*gate.angle];
      circuit::Node node = {.function = circuit::Function::kInput,
                            .index = static_cast<uint32_t>(out.angles.size())};
      if (source.table() == circuit::Source::Table::kConstants) {
        node = {.value = expressions.constants[source.index()]};
      } else {
        out.angles.push_back({*gate.angle, 1});
      }
      kind_and_angle = {kind_and_angle[0], static_cast<double>(node.function), node.value};
      gate.angle = out.circuit.nodes.size();
      out.circuit.nodes.push_back(node);
    }
    AddToKey(out.key, kind_and_angle, gate.qubits, gate.paulis, gate.matrix, gate.controls,
             gate.open_controls);
    out.circuit.gates.push_back(std::move(gate));
  }
  out.circuit.inputs = std::max<size_t>(out.angles.size(), 1);
  for (const ConeTerm& term : cone.terms) {
    if (out.numbers.empty() || out.numbers.back() != term.observable) {
      out.numbers.push_back(term.observable);
      out.observables.emplace_back();
    }
    PauliString& own = out.observables.back().emplace_back(*term.string);
    for (uint32_t& qubit : own.qubits) qubit = cone.WireOf(qubit);
    AddToKey(out.key, std::array{own.coefficient, static_cast<double>(out.numbers.size())},
             own.paulis, own.qubits);
  }
  AddToKey(out.key, std::array{out.circuit.qubits});
  return out;
}

// The cones that share one circuit.
struct Copies {
  // For one row. It has no plan for the whole circuit's weights, since it has none.
  Task task;
  int64_t count = 0;
  // For each copy.
  int64_t angles = 0;
  int64_t outputs = 0;
  // The first copy's.
  uint32_t first_angle = 0;
  uint32_t first_output = 0;

  int64_t columns() const { return task.plan.shape.columns; }
};

const Operation& OperationFor(bool is_gradient) {
  return is_gradient ? operations::kGradient : operations::kExpectations;
}

absl::StatusOr<Task> TaskFor(ConeCircuit cone, bool is_gradient) {
  const Operation& operation = OperationFor(is_gradient);
  Request request = {.rows = 1, .columns = cone.circuit.inputs, .use = operation.use};
  request.circuit = std::make_shared<const circuit::Circuit>(std::move(cone.circuit));
  ABSL_ASSIGN_OR_RETURN(Plan plan, MakePlan(request));
  return operation.check(std::move(plan), {.observables = std::move(cone.observables),
                                           .row_gradient = true,
                                           .method = MethodChoice::kStates});
}

class ConeStatesRun : public MethodRun {
 public:
  ConeStatesRun(std::span<const Copies> all, const Backend& backend, int64_t rows,
                uint64_t spare_bytes, bool is_gradient)
      : all_(all), rows_(rows), is_gradient_(is_gradient) {
    uint64_t angles = 0;
    uint64_t outputs = 0;
    uint64_t own_scratch = 0;
    for (const Copies& each : all) {
      Task task = each.task;
      const int64_t own_rows = task.plan.shape.rows = each.count * rows;
      for (NamedArray& array : task.inputs.arrays) array.rows = own_rows;
      task.outputs.arrays.back().rows = own_rows;
      procedures_.push_back(std::get<Operation::PlanGroups>(OperationFor(is_gradient).plan)(
          backend, task, spare_bytes));
      angles = std::max<uint64_t>(angles, own_rows * each.columns());
      outputs = std::max<uint64_t>(outputs, own_rows * each.outputs);
      own_scratch = std::max(own_scratch, procedures_.back()->scratch_bytes());
    }
    offsets_.Add(own_scratch);
    angles_ = offsets_.Add(sizeof(double) * angles);
    outputs_ = offsets_.Add(sizeof(double) * outputs);
    gradients_ = offsets_.Add(is_gradient ? sizeof(double) * angles : 0);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }

  void AddLoops(const MethodArrays& arrays, Sequence& sequence) const override {
    using What = CopyConeTable::What;
    std::byte* const angles = arrays.scratch + angles_;
    // The expectations, or their cotangents.
    std::byte* const outputs = arrays.scratch + outputs_;
    std::byte* const gradients = arrays.scratch + gradients_;
    for (size_t i = 0; i < all_.size(); ++i) {
      const Copies& each = all_[i];
      const int64_t rows = each.count * rows_;
      const auto copy = [&](What what, std::byte* table, int64_t columns) {
        sequence.Add(
            CopyConeTable{what, arrays, reinterpret_cast<double*>(table), rows_, columns,
                          each.first_angle,
                          reinterpret_cast<const ConeOutput*>(arrays.tables) + each.first_output},
            rows * columns, {24, 60});
      };
      copy(What::kAnglesIn, angles, each.angles);
      if (each.angles == 0) sequence.Add(Fill{{angles, ScalarType::kFloat64}, 0}, rows, {8, 5});
      FurtherArrays further;
      if (is_gradient_) {
        copy(What::kCotangentsIn, outputs, each.outputs);
        further = {{outputs}, {gradients}};
      }
      for (GroupPosition at; at.first_row < rows; at = procedures_[i]->After(at))
        sequence.Add(procedures_[i]->GroupAt(at, {angles, outputs, arrays.scratch}, further));
      is_gradient_ ? copy(What::kGradientsOut, gradients, each.angles)
                   : copy(What::kExpectationsOut, outputs, each.outputs);
    }
  }

 private:
  const std::span<const Copies> all_;
  const int64_t rows_;
  const bool is_gradient_;
  std::vector<std::unique_ptr<Procedure>> procedures_;
  Offsets offsets_;
  uint64_t angles_;
  uint64_t outputs_;
  uint64_t gradients_;
};

class ConeStates : public Method {
 public:
  explicit ConeStates(bool is_gradient) : is_gradient_(is_gradient) {}

  absl::Status Add(std::vector<ConeCircuit> alike) {
    Copies copies = {.count = std::ssize(alike),
                     .angles = std::ssize(alike[0].angles),
                     .outputs = std::ssize(alike[0].numbers),
                     .first_angle = static_cast<uint32_t>(angles.size()),
                     .first_output = static_cast<uint32_t>(outputs_.size())};
    for (const ConeCircuit& each : alike) {
      std::ranges::copy(each.angles, std::back_inserter(angles));
      for (const uint32_t number : each.numbers) outputs_.push_back({number});
    }
    ABSL_ASSIGN_OR_RETURN(copies.task, TaskFor(std::move(alike[0]), is_gradient_));
    all_.push_back(std::move(copies));
    return absl::OkStatus();
  }

  void NumberPieces(size_t observables) {
    first_pieces.assign(observables + 1, 0);
    for (const ConeOutput& each : outputs_) ++first_pieces[each.observable + 1];
    std::partial_sum(first_pieces.begin(), first_pieces.end(), first_pieces.begin());
    std::vector<uint32_t> next = first_pieces;
    for (ConeOutput& each : outputs_) each.piece = next[each.observable]++;
  }

  // The cones take turns in one scratch, but their states together are a measure of a group's time.
  uint64_t RowBytes(const Backend& /*backend*/) const override {
    uint64_t total = 0;
    for (const Copies& each : all_)
      total += each.count *
               (each.task.plan.shape.state_bytes() / 16 + 16 * (each.columns() + each.outputs));
    return total;
  }
  int64_t LeastRows(const Backend& /*backend*/) const override { return 1; }
  std::unique_ptr<MethodRun> RunOn(const Backend& backend, int64_t rows,
                                   uint64_t spare_bytes) const override {
    return std::make_unique<ConeStatesRun>(all_, backend, rows, spare_bytes, is_gradient_);
  }
  std::span<const std::byte> tables() const override { return std::as_bytes(std::span(outputs_)); }
  uint64_t bytes() const override {
    uint64_t total = tables().size();
    for (const Copies& each : all_)
      total += BytesOf(*each.task.plan.program) + each.task.checked_bytes;
    return total;
  }

 private:
  const bool is_gradient_;
  std::vector<Copies> all_;
  std::vector<ConeOutput> outputs_;
};

}  // namespace

// Fitted to an AMD EPYC core with AVX2. Fusing leaves about two of five gates, and a state that
// fits a tile goes to the quicker executor for small circuits.
double StateNanoseconds(size_t qubits, size_t gates, size_t terms, bool is_gradient) {
  const double each = (2 + 0.12 * static_cast<double>(gates)) * (is_gradient ? 4 : 1) +
                      0.3 * static_cast<double>(terms);
  return (is_gradient ? 30.0 : 10.0) * static_cast<double>(gates) +
         std::ldexp(each, static_cast<int>(qubits));
}

MethodCost ConeStatesCost(std::span<const Cone> cones, bool is_gradient) {
  MethodCost cost;
  std::map<std::pair<size_t, size_t>, int> sizes;
  for (const Cone& each : cones) {
    cost.nanoseconds +=
        20.0 * static_cast<double>(each.gates.size()) +
        StateNanoseconds(each.qubits.size(), each.gates.size(), each.terms.size(), is_gradient);
    ++sizes[{each.qubits.size(), each.gates.size()}];
  }
  // Cones of one size are mostly alike, and then share their launches.
  cost.serial_microseconds = 15 + 50.0 * static_cast<double>(sizes.size());
  return cost;
}

absl::StatusOr<std::unique_ptr<Method>> ConeStatesOf(std::span<const Cone> cones,
                                                     const circuit::Circuit& circuit,
                                                     const circuit::Expressions& expressions,
                                                     size_t observables, bool is_gradient) {
  size_t gates = 0;
  size_t widest = 0;
  for (const Cone& each : cones) {
    gates += each.gates.size();
    widest = std::max(widest, each.qubits.size());
  }
  if (gates > circuit::kMaxGates) {
    return Error(Cause::kTooLarge, std::format("they have {} gates together, and the limit is {}",
                                               gates, circuit::kMaxGates));
  }
  std::map<std::string, std::vector<ConeCircuit>> by_key;
  for (const Cone& each : cones) {
    ConeCircuit own = CircuitOf(each, circuit, expressions);
    std::vector<ConeCircuit>& alike = by_key[std::move(own.key)];
    if (!alike.empty()) own.circuit = {};
    alike.push_back(std::move(own));
  }
  auto method = std::make_unique<ConeStates>(is_gradient);
  for (auto& [key, alike] : by_key) ABSL_RETURN_IF_ERROR(method->Add(std::move(alike)));
  method->NumberPieces(observables);
  method->cost = ConeStatesCost(cones, is_gradient);
  method->description = cones.size() == 1
                            ? std::format("a light cone, with a state vector of {} qubits", widest)
                            : std::format("{} light cones, with state vectors of up to {} qubits",
                                          cones.size(), widest);
  return method;
}

}  // namespace ketstream::kernels
