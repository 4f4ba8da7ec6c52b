// The operation that gives the outcomes of measuring some qubits of each row's state, many times.
// It draws an amplitude's index, and keeps those qubits' bits. So with one seed, the samples of
// some qubits agree with those of all.
#include "absl/status/status_macros.h"
#include "kernels/operations/probabilities/marginal.h"
#include "kernels/operations/registry.h"
#include "kernels/operations/shots/drawing.h"

namespace ketstream::kernels {
namespace {

class Samples : public Drawing {
 public:
  Samples(const Backend& backend, const Task& task, uint64_t group_bytes) : Drawing(backend, task) {
    LayOut(RowsWithin(group_bytes, whole().qubits));
  }

 private:
  void AddLoops(Group& group) const override {
    group.WriteStates(group[states_]);
    AddDraws(group, group[states_],
             {.shots = task().outputs.arrays.front().columns,
              .outcomes = reinterpret_cast<int64_t*>(group.Output(0)),
              .to_outcome = std::any_cast<const Marginal&>(task().checked).to_outcome});
  }

  const Room<std::byte> states_ = ForEachRow(whole().state_bytes());
};

absl::StatusOr<Task> CheckSamples(Plan plan, const Arguments& arguments) {
  ABSL_RETURN_IF_ERROR(CheckShots(arguments.shots));
  ABSL_ASSIGN_OR_RETURN(auto marginal, MarginalOf(*plan.program, arguments));
  const Shape shape = plan.shape;
  const auto shots = static_cast<int64_t>(arguments.shots);
  return Task{std::move(plan), PackedArrays::Unaligned(RowsOf(shape)),
              PackedArrays::Unaligned({"samples", ScalarType::kInt64, shape.rows, shots}),
              marginal};
}

}  // namespace

const Operation operations::kSamples = {"samples", {}, CheckSamples, Procedure::Of<Samples>};

}  // namespace ketstream::kernels
