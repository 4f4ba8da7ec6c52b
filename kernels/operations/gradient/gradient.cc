// The operation that gives a loss's gradient for the weights and the rows, from its gradient for
// the expectations or, with no observables, for the states; and the one that gives the
// expectations' Jacobian.
#include "absl/status/status_macros.h"
#include "kernels/circuit/check.h"
#include "kernels/operations/expectations/observables.h"
#include "kernels/operations/gradient/adjoint_method.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

void PullBackStates(const GradientGroup& group, const PullbackArrays& arrays, Sequence& sequence) {
  const Shape& shape = group.shape;
  const AnyArray from = {const_cast<std::byte*>(arrays.given), shape.output};
  sequence.Add(ScaleCotangents{from, group.cotangents, shape.qubits, group.scales},
               shape.rows << shape.qubits, {2 * static_cast<double>(SizeOf(shape.output)), 10});
}

// Sets the states' cotangents from the cotangent c of one applied observable O, or adds to them.
// That is 2 c O psi, and for a square 2 c O (O psi).
void PullBackApplied(const Observables::Applied& observable, const GradientGroup& group,
                     Application application, const AppliedArrays& arrays, Sequence& sequence) {
  if (observable.is_squared) {
    application.from.data = arrays.product;
    AddApplication(sequence, observable, {group.states, application.from, group.shape.qubits},
                   group.shape.rows, arrays);
  }
  AddApplication(sequence, observable, application, group.shape.rows, arrays);
}

// The cotangents c_k of <psi|H_k|psi> give the state the cotangent 2 sum_k c_k H_k psi.
void PullBackExpectations(const std::shared_ptr<const Observables>& observables,
                          const GradientGroup& group, const PullbackArrays& arrays,
                          Sequence& sequence) {
  const Shape& shape = group.shape;
  if (arrays.only_output) {
    return PullBackApplied(observables->applied[*arrays.only_output], group,
                           {group.states,
                            group.cotangents,
                            shape.qubits,
                            false,
                            {arrays.given, EntryType(shape)},
                            1,
                            group.scales},
                           arrays.of_observables, sequence);
  }
  bool adds = false;
  for (const Observables::Chunk& chunk : observables->chunks) {
    const OnStates on = {arrays.of_observables.terms + chunk.begin, chunk.end - chunk.begin,
                         shape.qubits, group.states};
    sequence.Add(Observe{on, arrays.given, observables->count, group.scales,
                         std::exchange(adds, true), group.cotangents.data},
                 shape.rows << on.share_bits(), EffortOf(chunk, shape.output));
  }
  for (const Observables::Applied& each : observables->applied) {
    const ScalarType real = EntryType(shape);
    const RealInput own = {arrays.given + each.number * SizeOf(real), real};
    PullBackApplied(each, group,
                    {group.states, group.cotangents, shape.qubits, std::exchange(adds, true), own,
                     observables->count, group.scales},
                    arrays.of_observables, sequence);
  }
}

absl::StatusOr<Task> CheckGradient(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckDifferentiable(plan, arguments));
  const Shape shape = plan.shape;
  if (arguments.observables.empty()) {
    if (shape.qubits > kMaxQubits) return circuit::TooWideForStates(shape.qubits);
    return GradientTask(std::move(plan), arguments, shape.output, shape.amplitudes(),
                        {PullBackStates});
  }
  ABSL_ASSIGN_OR_RETURN(
      auto observables,
      Observables::From(arguments, *plan.program, Observables::Use::kGradient, arguments.moments));
  return GradientTask(
      std::move(plan), arguments, EntryType(shape), observables->count,
      {std::bind_front(PullBackExpectations, observables), observables, observables->method});
}

absl::StatusOr<Task> CheckJacobian(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckDifferentiable(plan, arguments));
  ABSL_ASSIGN_OR_RETURN(
      auto observables,
      Observables::From(arguments, *plan.program, Observables::Use::kJacobian, arguments.moments));
  return JacobianTask(
      std::move(plan), arguments, observables->count,
      {std::bind_front(PullBackExpectations, observables), observables, observables->method});
}

}  // namespace

const Operation operations::kGradient = {
    "gradient", {CompileFor::Reads::kPauliStrings, true}, CheckGradient, PlanGradient};
const Operation operations::kJacobian = {
    "jacobian", {CompileFor::Reads::kPauliStrings, true}, CheckJacobian, PlanGradient};

}  // namespace ketstream::kernels
