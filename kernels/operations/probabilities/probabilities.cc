// The operation that gives the probability of each outcome of measuring some qubits, and those
// that give its gradient and its Jacobian. A group's states are written to the scratch, and summed
// there, unless a method can do without them.
#include "absl/status/status_macros.h"
#include "kernels/operations/gradient/adjoint_method.h"
#include "kernels/operations/methods/procedures.h"
#include "kernels/operations/probabilities/jobs.h"
#include "kernels/operations/probabilities/marginal.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shared/procedure.h"

namespace ketstream::kernels {
namespace {

class Probabilities : public Procedure {
 public:
  Probabilities(const Backend& backend, const Task& task, uint64_t group_bytes)
      : Procedure(backend, task) {
    LayOut(RowsWithin(group_bytes, whole().qubits));
  }

 private:
  void AddLoops(Group& group) const override {
    const Shape& shape = group.plan.shape;
    SumSquares job = job_;
    job.states = {group[states_], shape.output};
    job.partial_sums.first = group[partial_sums_];
    job.out = {group.Output(0), EntryType(shape)};
    group.WriteStates(group[states_]);
    const auto summed = static_cast<double>(1 << (shape.qubits - job.other_qubits));
    group.Add(job, shape.rows << job.other_qubits,
              {summed * static_cast<double>(SizeOf(shape.output)) + 8, 30 + 10 * summed});
    if (job.partial_sums.in_row > 1) {
      const PartialSums folded = AddFolds(group, job.partial_sums, shape.rows);
      group.Add(CollectProbabilities{folded, job.out}, shape.rows * folded.outputs,
                {8.0 * static_cast<double>(folded.left() + 1), 100});
    }
  }

  // A job sums over up to five unmeasured bits. The CPU takes the lowest, so that a job reads one
  // run of memory. A GPU takes the highest, so that neighbouring threads read one run together.
  SumSquares JobFor(const Marginal& marginal) const {
    const int qubits = whole().qubits;
    const int unmeasured = qubits - std::popcount(marginal.measured);
    const int own = std::min(unmeasured, 5);
    const int first_own = backend().traits().space == Space::kHost ? 0 : unmeasured - own;
    SumSquares job = {
        .qubits = qubits,
        .to_outcome = marginal.to_outcome,
        .partial_sums = {nullptr, int64_t{1} << (unmeasured - own), marginal.outcomes()}};
    for (int bit = 0, rank = 0, sum_bits = 0; bit < qubits; ++bit) {
      if ((marginal.measured >> bit & 1U) == 0) {
        const int among_own = rank++ - first_own;
        if (among_own >= 0 && among_own < own) {
          job.own_bits |= 1U << bit;
          continue;
        }
        job.to_sum.Add(bit, sum_bits++);
      }
      job.to_amplitude.Add(job.other_qubits++, bit);
    }
    return job;
  }

  // All of the job but its arrays.
  const SumSquares job_ = JobFor(std::any_cast<const Marginal&>(task().checked));
  const Room<std::byte> states_ = ForEachRow(whole().state_bytes());
  // A row's only partial sum for an outcome goes straight to the output.
  const Room<double> partial_sums_ = ForEachRow<double>(
      job_.partial_sums.in_row == 1 ? 0 : job_.partial_sums.in_row * job_.partial_sums.outputs);
};

absl::StatusOr<Task> CheckProbabilities(Plan plan, const Arguments& arguments) {
  ABSL_ASSIGN_OR_RETURN(const auto method, MethodForOutcomes(*plan.program, arguments, false));
  ABSL_ASSIGN_OR_RETURN(auto marginal, MarginalOf(*plan.program, arguments));
  const Shape shape = plan.shape;
  return Task{
      std::move(plan),
      PackedArrays::Unaligned(RowsOf(shape)),
      PackedArrays::Unaligned({"probabilities", EntryType(shape), shape.rows, marginal.outcomes()}),
      marginal,
      method != nullptr ? method->bytes() : 0,
      0,
      method};
}

std::unique_ptr<Procedure> PlanProbabilities(const Backend& backend, const Task& task,
                                             uint64_t group_bytes) {
  return (TakesMethod(backend, task) ? PlanValuesByMethod
                                     : Procedure::Of<Probabilities>)(backend, task, group_bytes);
}

void PullBack(const Marginal& marginal, const GradientGroup& group, const PullbackArrays& arrays,
              Sequence& sequence) {
  const Shape& shape = group.shape;
  sequence.Add(WeighAmplitudes{group.states,
                               group.cotangents,
                               shape.qubits,
                               group.scales,
                               {arrays.given, EntryType(shape)},
                               marginal.outcomes(),
                               marginal.to_outcome,
                               arrays.only_output.value_or(-1)},
               shape.rows << shape.qubits, {2 * static_cast<double>(SizeOf(shape.output)), 30});
}

absl::StatusOr<Task> CheckProbabilityGradient(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckDifferentiable(plan, arguments));
  ABSL_ASSIGN_OR_RETURN(const auto method, MethodForOutcomes(*plan.program, arguments, true));
  ABSL_ASSIGN_OR_RETURN(auto marginal, MarginalOf(*plan.program, arguments));
  const ScalarType type = EntryType(plan.shape);
  return GradientTask(std::move(plan), arguments, type, marginal.outcomes(),
                      {std::bind_front(PullBack, marginal), nullptr, method});
}

absl::StatusOr<Task> CheckProbabilityJacobian(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckDifferentiable(plan, arguments));
  ABSL_ASSIGN_OR_RETURN(const auto method, MethodForOutcomes(*plan.program, arguments, true));
  ABSL_ASSIGN_OR_RETURN(auto marginal, MarginalOf(*plan.program, arguments));
  return JacobianTask(std::move(plan), arguments, marginal.outcomes(),
                      {std::bind_front(PullBack, marginal), nullptr, method});
}

}  // namespace

const Operation operations::kProbabilities = {
    "probabilities", {CompileFor::Reads::kPauliStrings}, CheckProbabilities, PlanProbabilities};
const Operation operations::kProbabilityGradient = {"probability_gradient",
                                                    {CompileFor::Reads::kPauliStrings, true},
                                                    CheckProbabilityGradient,
                                                    PlanGradient};
const Operation operations::kProbabilityJacobian = {"probability_jacobian",
                                                    {CompileFor::Reads::kPauliStrings, true},
                                                    CheckProbabilityJacobian,
                                                    PlanGradient};

}  // namespace ketstream::kernels
