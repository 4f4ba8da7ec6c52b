// The operation that gives the probability of each outcome of measuring some qubits, and the one
// that gives its gradient. A group's states are written to the scratch, and summed there.
#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/gradient/adjoint_method.h"
#include "kernels/operations/probabilities/jobs.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/groups.h"

namespace ketstream::kernels {
namespace {

struct Marginal {
  // The bits of an amplitude's index that are measured, and their places in an outcome.
  uint32_t measured = 0;
  BitMove to_outcome;

  int64_t outcomes() const { return int64_t{1} << std::popcount(measured); }
};

// The listed qubits make an outcome as all qubits make an amplitude's index: the first is the
// highest bit in PennyLane's order, and the lowest in Qiskit's.
absl::StatusOr<Marginal> MarginalOf(const Program& program, const Arguments& arguments) {
  if (!arguments.observables.empty())
    return Error(Cause::kBadFraming, "probabilities take no observables");
  const std::vector<uint32_t>& listed = arguments.measured_qubits;
  const auto qubits = static_cast<uint32_t>(program.qubits);
  const uint32_t count = listed.empty() ? qubits : listed.size();
  const bool is_reversed = Qubit0IsHigh(program);
  Marginal marginal;
  for (uint32_t k = 0; k < count; ++k) {
    const uint32_t qubit = listed.empty() ? k : listed[k];
    if (qubit >= qubits) {
      return Error(
          Cause::kBadObservable,
          std::format("it measures qubit {}, but the qubits are 0 to {}", qubit, qubits - 1));
    }
    const uint32_t bit = is_reversed ? qubits - 1 - qubit : qubit;
    if ((marginal.measured >> bit & 1U) != 0)
      return Error(Cause::kBadObservable, std::format("it measures qubit {} twice", qubit));
    marginal.measured |= 1U << bit;
    marginal.to_outcome.Add(static_cast<int>(bit),
                            static_cast<int>((is_reversed ? count - 1 - k : k) % 32));
  }
  return marginal;
}

class Probabilities : public Procedure {
 public:
  static std::unique_ptr<Procedure> For(const Backend& backend, const Task& task,
                                        uint64_t group_bytes) {
    return std::make_unique<Probabilities>(backend, task, group_bytes);
  }

  Probabilities(const Backend& backend, Task task, uint64_t group_bytes)
      : backend_(backend), task_(std::move(task)) {
    const Shape& shape = task_.plan.shape;
    ShareOutBits(std::any_cast<const Marginal&>(task_.checked));
    const PartialSums& sums = job_.partial_sums;
    const uint64_t sum_bytes = sums.in_row == 1 ? 0 : sizeof(double) * sums.in_row * sums.outputs;
    rows_ = RowsInGroup(shape, group_bytes, shape.state_bytes() + sum_bytes);
    offsets_.Add(backend.ScratchBytes(task_.plan.WithRows(rows_)));
    states_ = offsets_.Add(rows_ * shape.state_bytes());
    partial_sums_ = offsets_.Add(rows_ * sum_bytes);
  }

  uint64_t scratch_bytes() const override { return offsets_.end(); }
  int64_t group_rows() const override { return rows_; }

  Loops GroupAt(int64_t first_row, const Arrays& arrays) const override {
    const Plan plan = task_.plan.WithRows(std::min(rows_, task_.plan.shape.rows - first_row));
    const Shape& shape = plan.shape;
    SumSquares job = job_;
    job.states = {arrays.scratch + states_, shape.output};
    job.partial_sums.first = reinterpret_cast<double*>(arrays.scratch + partial_sums_);
    job.out = {task_.outputs.RowAt(arrays.output, 0, first_row), EntryType(shape)};
    Sequence sequence(backend_);
    sequence.Add(backend_.WriteStates(plan, {task_.inputs.RowAt(arrays.input, 0, first_row),
                                             arrays.scratch + states_, arrays.scratch}));
    const auto summed = static_cast<double>(1 << (shape.qubits - job.other_qubits));
    sequence.Add(job, shape.rows << job.other_qubits,
                 {summed * static_cast<double>(SizeOf(shape.output)) + 8, 30 + 10 * summed});
    if (job.partial_sums.in_row > 1) {
      const PartialSums folded = AddFolds(sequence, job.partial_sums, shape.rows);
      sequence.Add(CollectProbabilities{folded, job.out}, shape.rows * folded.outputs,
                   {8.0 * static_cast<double>(folded.left() + 1), 100});
    }
    return std::move(sequence).Finish();
  }

 private:
  // A job sums over up to five unmeasured bits. The CPU takes the lowest, so that a job reads one
  // run of memory. A GPU takes the highest, so that neighbouring threads read one run together.
  void ShareOutBits(const Marginal& marginal) {
    const int qubits = task_.plan.shape.qubits;
    const int unmeasured = qubits - std::popcount(marginal.measured);
    const int own = std::min(unmeasured, 5);
    const int first_own = backend_.traits().space == Space::kHost ? 0 : unmeasured - own;
    job_ = {.qubits = qubits,
            .to_outcome = marginal.to_outcome,
            .partial_sums = {nullptr, int64_t{1} << (unmeasured - own), marginal.outcomes()}};
    for (int bit = 0, rank = 0, sum_bits = 0; bit < qubits; ++bit) {
      if ((marginal.measured >> bit & 1U) == 0) {
        const int among_own = rank++ - first_own;
        if (among_own >= 0 && among_own < own) {
          job_.own_bits |= 1U << bit;
          continue;
        }
        job_.to_sum.Add(bit, sum_bits++);
      }
      job_.to_amplitude.Add(job_.other_qubits++, bit);
    }
  }

  const Backend& backend_;
  const Task task_;
  // All of the job but its arrays.
  SumSquares job_ = {};
  int64_t rows_;
  // The scratch starts with that of WriteStates.
  Offsets offsets_;
  uint64_t states_;
  uint64_t partial_sums_;
};

absl::StatusOr<Task> CheckProbabilities(Plan plan, const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(auto marginal, MarginalOf(*plan.program, arguments));
  const Shape shape = plan.shape;
  return Task{
      std::move(plan), PackedArrays::Unaligned(RowsOf(shape)),
      PackedArrays::Unaligned({"probabilities", EntryType(shape), shape.rows, marginal.outcomes()}),
      marginal};
}

absl::StatusOr<Task> CheckProbabilityGradient(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckDifferentiable(plan, arguments));
  ABSL_ASSIGN_OR_RETURN(auto marginal, MarginalOf(*plan.program, arguments));
  const auto pull_back = [marginal](const GradientGroup& group, const std::byte* given,
                                    const PauliTerm* /*terms*/, Sequence& sequence) {
    const Shape& shape = group.shape;
    sequence.Add(WeighAmplitudes{group.states,
                                 group.cotangents,
                                 shape.qubits,
                                 group.scales,
                                 {given, EntryType(shape)},
                                 marginal.outcomes(),
                                 marginal.to_outcome},
                 shape.rows << shape.qubits, {2 * static_cast<double>(SizeOf(shape.output)), 30});
  };
  const ScalarType type = EntryType(plan.shape);
  return GradientTask(std::move(plan), arguments, type, marginal.outcomes(), {pull_back});
}

}  // namespace

const Operation operations::kProbabilities = {
    "probabilities", {}, CheckProbabilities, Probabilities::For};
const Operation operations::kProbabilityGradient = {
    "probability_gradient", {.gradient = true}, CheckProbabilityGradient, PlanGradient};

}  // namespace ketstream::kernels
