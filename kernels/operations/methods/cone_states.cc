#include "kernels/operations/methods/cone_states.h"

#include <cmath>
#include <format>
#include <map>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/gradient/jobs.h"
#include "kernels/operations/methods/subcircuit.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

// From about so many qubits on, a GPU runs a circuit in tiles.
constexpr size_t kFewestTiledQubits = 11;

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

class ConeStatesRun : public MethodRun {
 public:
  ConeStatesRun(std::span<const Copies> all, const Backend& backend, int64_t rows,
                uint64_t spare_bytes, bool is_gradient)
      : all_(all), rows_(rows), is_gradient_(is_gradient) {
    uint64_t angles = 0;
    uint64_t outputs = 0;
    uint64_t own_scratch = 0;
    for (const Copies& each : all) {
      const int64_t own_rows = each.count * rows;
      procedures_.push_back(
          ProcedureFor(each.task, OperationFor(is_gradient), backend, own_rows, spare_bytes));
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
            CopyConeTable{what, arrays, reinterpret_cast<double*>(table), rows_, columns, columns,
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

  absl::Status Add(std::vector<Subcircuit> alike) {
    Copies copies = {.count = std::ssize(alike),
                     .angles = std::ssize(alike[0].angles),
                     .outputs = std::ssize(alike[0].numbers),
                     .first_angle = static_cast<uint32_t>(angles.size()),
                     .first_output = static_cast<uint32_t>(outputs_.size())};
    for (const Subcircuit& each : alike) {
      std::ranges::copy(each.angles, std::back_inserter(angles));
      for (const uint32_t number : each.numbers) outputs_.push_back({number});
    }
    ABSL_ASSIGN_OR_RETURN(copies.task, TaskFor(std::move(alike[0]), OperationFor(is_gradient_)));
    all_.push_back(std::move(copies));
    return absl::OkStatus();
  }

  void Finish(size_t observables) { first_pieces = NumberPieces(outputs_, observables); }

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
MethodCost StateCost(size_t qubits, size_t gates, size_t terms, bool is_gradient) {
  const double each = (2 + 0.12 * static_cast<double>(gates)) * (is_gradient ? 4 : 1) +
                      0.3 * static_cast<double>(terms);
  // On a GPU that executor needs one launch, and the tiles need many.
  const double launches = is_gradient ? 110 : 45;
  return {(is_gradient ? 30.0 : 10.0) * static_cast<double>(gates) +
              std::ldexp(each, static_cast<int>(qubits)),
          qubits < kFewestTiledQubits ? 30 : launches, true};
}

MethodCost ConeStatesCost(std::span<const Cone> cones, bool is_gradient) {
  MethodCost cost;
  std::map<std::pair<size_t, size_t>, int> sizes;
  for (const Cone& each : cones) {
    cost.nanoseconds +=
        20.0 * static_cast<double>(each.gates.size()) +
        StateCost(each.qubits.size(), each.gates.size(), each.terms.size(), is_gradient)
            .nanoseconds;
    cost.fills_tiles |= each.qubits.size() >= kFewestTiledQubits;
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
  std::map<std::string, std::vector<Subcircuit>> by_key;
  for (const Cone& each : cones) {
    Subcircuit own = SubcircuitOf(
        each, [&](uint32_t qubit) { return each.WireOf(qubit); }, circuit, expressions);
    std::vector<Subcircuit>& alike = by_key[std::move(own.key)];
    if (!alike.empty()) own.circuit = {};
    alike.push_back(std::move(own));
  }
  auto method = std::make_unique<ConeStates>(is_gradient);
  for (auto& [key, alike] : by_key) ABSL_RETURN_IF_ERROR(method->Add(std::move(alike)));
  method->Finish(observables);
  method->cost = ConeStatesCost(cones, is_gradient);
  method->description = cones.size() == 1
                            ? std::format("a light cone, with a state vector of {} qubits", widest)
                            : std::format("{} light cones, with state vectors of up to {} qubits",
                                          cones.size(), widest);
  return method;
}

}  // namespace ketstream::kernels
