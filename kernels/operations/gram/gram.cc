// The operation that gives a Gram matrix, K[i][j] = |<psi(x_i)|psi(y_j)>|^2, or keeps rows as the y
// of later matrices.
#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "kernels/operations/gram/gram_work.h"
#include "kernels/operations/registry.h"

namespace ketstream::kernels {
namespace {

std::shared_ptr<const Operand> ReferenceIn(const Arguments& arguments) {
  if (arguments.reference == nullptr) return nullptr;
  return {arguments.reference, &static_cast<const GramWork&>(*arguments.reference).own()};
}

absl::Status CheckQuery(const Plan& query, const Plan& reference) {
  const Shape& own = query.shape;
  const Shape& other = reference.shape;
  // Equal encodings share one program for as long as the reference holds it.
  if (query.program != reference.program || own.output != other.output) {
    return Error(Cause::kBadEncoding,
                 "a query has the same encoding and output type as its reference");
  }
  if (!std::ranges::equal(query.weight_values(), reference.weight_values())) {
    return Error(Cause::kBadEncoding, "a query has the same weights as its reference");
  }
  if (own.columns != other.columns) {
    return Error(Cause::kBadShape,
                 std::format("its rows have {} values, but the reference's have {}", own.columns,
                             other.columns));
  }
  if (IsComplex(own.input) && !IsComplex(other.input)) {
    return Error(Cause::kBadShape,
                 "its rows are complex, so the reference's must be sent as complex too");
  }
  return absl::OkStatus();
}

absl::StatusOr<Task> CheckGram(Plan plan, const Arguments& arguments) {
  if (!plan.start_columns().is_whole_row()) {
    return Error(Cause::kBadEncoding,
                 "a Gram matrix takes an amplitude start only if that is the whole row, and pads "
                 "with 0 or on all qubits");
  }
  const Shape shape = plan.shape;
  int64_t columns = arguments.keeps_rows ? 0 : shape.rows;
  if (const std::shared_ptr<const Operand> reference = ReferenceIn(arguments)) {
    ABSL_RETURN_IF_ERROR(CheckQuery(plan, reference->plan));
    columns = reference->plan.shape.rows;
  }
  return Task{std::move(plan), PackedArrays::Unaligned(RowsOf(shape)),
              PackedArrays::Unaligned({"matrix", EntryType(shape), shape.rows, columns}),
              arguments};
}

std::shared_ptr<Work> PlanGram(const Backend& backend, const Task& task, Places places) {
  const auto& arguments = std::any_cast<const Arguments&>(task.checked);
  if (arguments.keeps_rows)
    return GramWork::ForReference(backend, task.plan, std::move(places), arguments.replaces);
  return GramWork::ForMatrix(backend, task.plan, std::move(places), ReferenceIn(arguments));
}

}  // namespace

const Operation operations::kGram = {"gram", {CompileFor::Reads::kOverlaps}, CheckGram, PlanGram};

}  // namespace ketstream::kernels
