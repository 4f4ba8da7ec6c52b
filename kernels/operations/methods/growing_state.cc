#include "kernels/operations/methods/growing_state.h"

#include <format>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "kernels/operations/gradient/jobs.h"
#include "kernels/operations/methods/cone_states.h"
#include "kernels/operations/methods/subcircuit.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

// A compiled segment. Its tasks are for one row.
struct SegmentTasks {
  // Gives its states or, in the last segment, the expectations. A gradient's last has none.
  std::optional<Task> forward;
  // Only for a gradient.
  std::optional<Task> backward;
  uint32_t first_angle = 0;
  int64_t angles = 0;
  // Only its qubits and columns are set.
  Shape shape = {};
};

class GrowingStateRun : public MethodRun {
 public:
  GrowingStateRun(std::span<const SegmentTasks> segments, int64_t outputs, const Backend& backend,
                  int64_t rows, uint64_t spare_bytes)
      : rows_(rows), outputs_(outputs) {
    uint64_t own_scratch = 0;
    const auto plan = [&](const std::optional<Task>& task, const Operation& operation) {
      auto procedure = task ? ProcedureFor(*task, operation, backend, rows, spare_bytes) : nullptr;
      if (task) own_scratch = std::max(own_scratch, procedure->scratch_bytes());
      return procedure;
    };
    for (const SegmentTasks& each : segments) {
      const bool is_last = &each == &segments.back();
      segments_.push_back(
          {each, plan(each.forward, is_last ? operations::kExpectations : operations::kStates),
           plan(each.backward, operations::kGradient)});
    }
    offsets_.Add(own_scratch);
    int64_t most_columns = 0;
    for (Planned& each : segments_) {
      each.rows = offsets_.Add(sizeof(double) * rows * each.tasks.shape.columns);
      most_columns = std::max(most_columns, each.tasks.shape.columns);
    }
    results_ = offsets_.Add(sizeof(double) * rows * std::max(most_columns, outputs));
    if (segments.back().backward) gradients_ = offsets_.Add(sizeof(double) * rows * most_columns);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }

  void AddLoops(const MethodArrays& arrays, Sequence& sequence) const override {
    for (size_t i = 0; i < segments_.size(); ++i) AddForward(i, arrays, sequence);
    const bool is_gradient = segments_.back().backward != nullptr;
    sequence.Add(CopyConeTable{is_gradient ? What::kCotangentsIn : What::kExpectationsOut, arrays,
                               At(arrays, results_), rows_, outputs_, outputs_, 0,
                               reinterpret_cast<const ConeOutput*>(arrays.tables)},
                 rows_ * outputs_, {24, 60});
    for (size_t i = segments_.size(); is_gradient && i-- > 0;) AddBackward(i, arrays, sequence);
  }

 private:
  using What = CopyConeTable::What;

  struct Planned {
    const SegmentTasks& tasks;
    std::unique_ptr<Procedure> forward;
    std::unique_ptr<Procedure> backward;
    // Where its rows are in the scratch.
    uint64_t rows = 0;
  };

  static double* At(const MethodArrays& arrays, uint64_t offset) {
    return reinterpret_cast<double*>(arrays.scratch + offset);
  }

  // Leaves the segment's states or expectations in the results.
  void AddForward(size_t number, const MethodArrays& arrays, Sequence& sequence) const {
    const Planned& own = segments_[number];
    const int64_t columns = own.tasks.shape.columns;
    double* const rows = At(arrays, own.rows);
    sequence.Add(CopyConeTable{What::kAnglesIn, arrays, rows, rows_, own.tasks.angles, columns,
                               own.tasks.first_angle},
                 rows_ * own.tasks.angles, {24, 60});
    if (number > 0) {
      const int qubits = segments_[number - 1].tasks.shape.qubits;
      sequence.Add(CopyAmplitudes{At(arrays, results_), int64_t{2} << qubits,
                                  rows + own.tasks.angles, columns, qubits, arrays.rows},
                   rows_ << qubits, {32, 5});
    } else if (own.tasks.angles == 0) {
      sequence.Add(Fill{{rows, ScalarType::kFloat64}, 0}, rows_, {8, 5});
    }
    if (own.forward != nullptr) AddGroups(*own.forward, own, arrays, {}, sequence);
  }

  // Takes the segment's cotangents from the results, and leaves the earlier segment's there.
  void AddBackward(size_t number, const MethodArrays& arrays, Sequence& sequence) const {
    const Planned& own = segments_[number];
    const int64_t columns = own.tasks.shape.columns;
    AddGroups(*own.backward, own, arrays,
              {{arrays.scratch + results_}, {arrays.scratch + gradients_}}, sequence);
    double* const gradients = At(arrays, gradients_);
    sequence.Add(CopyConeTable{What::kGradientsOut, arrays, gradients, rows_, own.tasks.angles,
                               columns, own.tasks.first_angle},
                 arrays.rows * own.tasks.angles, {24, 60});
    if (number == 0) return;
    const int qubits = segments_[number - 1].tasks.shape.qubits;
    sequence.Add(CopyAmplitudes{gradients + own.tasks.angles, columns, At(arrays, results_),
                                int64_t{2} << qubits, qubits, arrays.rows},
                 rows_ << qubits, {32, 5});
  }

  void AddGroups(const Procedure& procedure, const Planned& segment, const MethodArrays& arrays,
                 const FurtherArrays& further, Sequence& sequence) const {
    const Arrays own = {arrays.scratch + segment.rows, arrays.scratch + results_, arrays.scratch};
    for (GroupPosition at; at.first_row < arrays.rows; at = procedure.After(at))
      sequence.Add(procedure.GroupAt(at, own, further));
  }

  const int64_t rows_;
  const int64_t outputs_;
  std::vector<Planned> segments_;
  Offsets offsets_;
  // One segment's states, expectations or cotangents, and the gradients of its rows.
  uint64_t results_ = 0;
  uint64_t gradients_ = 0;
};

class GrowingState : public Method {
 public:
  explicit GrowingState(bool is_gradient) : is_gradient_(is_gradient) {}

  absl::Status Add(Subcircuit own, bool is_last) {
    SegmentTasks tasks = {.first_angle = static_cast<uint32_t>(angles.size()),
                          .angles = std::ssize(own.angles)};
    std::ranges::copy(own.angles, std::back_inserter(angles));
    for (const uint32_t number : own.numbers) outputs_.push_back({number});
    if (!segments_.empty()) {
      own.circuit.amplitude_pad = 0;
      own.circuit.unit_rows = true;
      own.circuit.start_columns = {.first = tasks.angles, .in_pairs = true};
      own.circuit.inputs = tasks.angles + 2 * segments_.back().shape.amplitudes();
    }
    tasks.shape.qubits = static_cast<int>(own.circuit.qubits);
    tasks.shape.columns = static_cast<int64_t>(own.circuit.inputs);
    if (!(is_gradient_ && is_last)) {
      ABSL_ASSIGN_OR_RETURN(
          tasks.forward, TaskFor(own, is_last ? operations::kExpectations : operations::kStates));
    }
    if (is_gradient_) {
      ABSL_ASSIGN_OR_RETURN(tasks.backward, TaskFor(std::move(own), operations::kGradient));
    }
    segments_.push_back(std::move(tasks));
    return absl::OkStatus();
  }

  void Finish(size_t observables) { first_pieces = NumberPieces(outputs_, observables); }

  // The last segment takes its rows in smaller groups, but its state is a measure of their time.
  uint64_t RowBytes(const Backend& /*backend*/) const override {
    const Shape& last = segments_.back().shape;
    int64_t columns = (is_gradient_ ? 2 : 1) * last.columns + std::ssize(outputs_);
    for (const SegmentTasks& each : segments_) columns += each.shape.columns;
    return std::max(sizeof(double) * columns, last.state_bytes() / 16);
  }
  int64_t LeastRows(const Backend& /*backend*/) const override { return 1; }
  std::unique_ptr<MethodRun> RunOn(const Backend& backend, int64_t rows,
                                   uint64_t spare_bytes) const override {
    return std::make_unique<GrowingStateRun>(segments_, std::ssize(outputs_), backend, rows,
                                             spare_bytes);
  }
  std::span<const std::byte> tables() const override { return std::as_bytes(std::span(outputs_)); }
  uint64_t bytes() const override {
    uint64_t total = tables().size();
    for (const SegmentTasks& each : segments_) {
      for (const std::optional<Task>* task : {&each.forward, &each.backward})
        total += *task ? BytesOf(*(*task)->plan.program) + (*task)->checked_bytes : 0;
    }
    return total;
  }

 private:
  const bool is_gradient_;
  std::vector<SegmentTasks> segments_;
  std::vector<ConeOutput> outputs_;
};

}  // namespace

MethodCost GrowingStateCost(const Cone& cone, const Segmentation& segmentation, bool is_gradient) {
  MethodCost cost =
      StateCost(cone.qubits.size(), cone.gates.size(), cone.terms.size(), is_gradient);
  cost.nanoseconds *= segmentation.relative_cost;
  cost.serial_microseconds *= static_cast<double>(segmentation.segments.size());
  return cost;
}

absl::StatusOr<std::unique_ptr<Method>> GrowingStateOf(const Cone& cone,
                                                       const Segmentation& segmentation,
                                                       const circuit::Circuit& circuit,
                                                       const circuit::Expressions& expressions,
                                                       size_t observables, bool is_gradient) {
  const std::vector<uint32_t>& order = segmentation.qubits;
  const auto wire_of = [&](uint32_t qubit) -> uint32_t {
    return std::ranges::find(order, qubit) - order.begin();
  };
  auto method = std::make_unique<GrowingState>(is_gradient);
  std::vector<int> widths;
  for (const auto& [width, gates] : segmentation.segments) {
    Cone own = {gates, {order.begin(), order.begin() + width}};
    std::ranges::sort(own.qubits);
    const bool is_last = width == std::ssize(order);
    if (is_last) own.terms = cone.terms;
    ABSL_RETURN_IF_ERROR(method->Add(SubcircuitOf(own, wire_of, circuit, expressions), is_last));
    widths.push_back(width);
  }
  method->Finish(observables);
  method->cost = GrowingStateCost(cone, segmentation, is_gradient);
  method->description =
      std::format("a state vector that grows from {} qubits", absl::StrJoin(widths, " to "));
  return method;
}

}  // namespace ketstream::kernels
