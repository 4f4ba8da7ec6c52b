// The operation that gives a loss's gradient for the weights and the rows, from its gradient for
// the expectations or, with no observables, for the states.
#include "absl/status/status_macros.h"
#include "kernels/operations/expectations/observables.h"
#include "kernels/operations/gradient/adjoint_method.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

void PullBackStates(const GradientGroup& group, const std::byte* given, const PauliTerm* /*terms*/,
                    Sequence& sequence) {
  const Shape& shape = group.shape;
  const AnyArray from = {const_cast<std::byte*>(given), shape.output};
  sequence.Add(ScaleCotangents{from, group.cotangents, shape.qubits, group.scales},
               shape.rows << shape.qubits, {2 * static_cast<double>(SizeOf(shape.output)), 10});
}

// The cotangents c_k of <psi|H_k|psi> give the state the cotangent 2 sum_k c_k H_k psi.
void PullBackExpectations(const std::shared_ptr<const Observables>& observables,
                          const GradientGroup& group, const std::byte* given,
                          const PauliTerm* terms, Sequence& sequence) {
  const Shape& shape = group.shape;
  for (const Observables::Chunk& chunk : observables->chunks) {
    const OnStates on = {terms + chunk.begin, chunk.end - chunk.begin, shape.qubits, group.states};
    sequence.Add(Observe{on, given, observables->count, group.scales, chunk.begin > 0,
                         group.cotangents.data},
                 shape.rows << on.share_bits(), EffortOf(chunk, shape.output));
  }
}

absl::StatusOr<Task> CheckGradient(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckDifferentiable(plan, arguments));
  const Shape shape = plan.shape;
  if (arguments.observables.empty())
    return GradientTask(std::move(plan), arguments, shape.output, shape.amplitudes(),
                        {PullBackStates});
  ABSL_ASSIGN_OR_RETURN(auto observables,
                        Observables::From(arguments.observables, *plan.program, true));
  return GradientTask(
      std::move(plan), arguments, EntryType(shape), observables->count,
      {std::bind_front(PullBackExpectations, observables), observables->terms, observables});
}

}  // namespace

const Operation operations::kGradient = {
    "gradient", {.gradient = true}, CheckGradient, PlanGradient};

}  // namespace ketstream::kernels
