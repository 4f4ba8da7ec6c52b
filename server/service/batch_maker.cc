#include "server/service/batch_maker.h"

#include <format>

#include "absl/status/status_macros.h"
#include "common/error.h"
#include "server/service/programs.h"
#include "server/wire/conversions.h"

namespace ketstream::server {

std::shared_ptr<Batch> BatchMaker::Make(const v1::Batch& header, const Definitions& definitions) {
  auto batch = std::make_shared<Batch>(header, WorkOf(header, definitions));
  if (batch->is_reference()) reference_ = batch;
  return batch;
}

absl::StatusOr<std::shared_ptr<Work>> BatchMaker::WorkOf(const v1::Batch& header,
                                                         const Definitions& definitions) const {
  ABSL_RETURN_IF_ERROR(CheckRole(header));
  Request request = {route_.engine, OperationOf(header.role())};
  ABSL_ASSIGN_OR_RETURN(request.batch, RowsOf(header));
  ABSL_ASSIGN_OR_RETURN(request.program, ProgramOf(header, definitions, runtime_.programs()));
  ABSL_ASSIGN_OR_RETURN(request.arguments, ArgumentsOf(header));
  if (reference_ != nullptr) request.arguments.replaces = reference_->ticket;
  if (header.role() == v1::ROLE_QUERY) {
    ABSL_RETURN_IF_ERROR(CheckReference());
    request.arguments.reference = reference_->work();
  }
  return runtime_.Prepare(std::move(request),
                          [&](const kernels::Task& task) { return PlacesOf(header, task); });
}

absl::Status BatchMaker::CheckRole(const v1::Batch& header) const {
  if (OperationOf(header.role()) == nullptr || MethodOf(header.role()) != caller_.method) {
    return Error(Cause::kBadFraming, caller_.method == Method::kGram
                                         ? "a Gram batch's role is reference, query or symmetric"
                                         : "its role is not one that Encode takes");
  }
  if (header.role() == v1::ROLE_REFERENCE && header.has_output())
    return Error(Cause::kBadPlace, "a reference batch has no output");
  return absl::OkStatus();
}

absl::Status BatchMaker::CheckReference() const {
  if (reference_ == nullptr)
    return Error(Cause::kBadFraming, "it is a query, but the stream has had no reference batch");
  if (reference_->status().ok()) return absl::OkStatus();
  return Error(Cause::kBadFraming,
               std::format("it is a query, but its reference, batch {}, failed", reference_->id()));
}

absl::StatusOr<Places> BatchMaker::PlacesOf(const v1::Batch& header,
                                            const kernels::Task& task) const {
  if (caller_.check_arrays) {
    ABSL_RETURN_IF_ERROR(caller_.check_arrays(task));
  }
  Places places = {header.first_row()};
  if (route_.workspace == nullptr && (header.has_input() || header.has_output()))
    return Error(Cause::kBadPlace, "it names a region, but the stream's route has no workspace");
  if (header.has_input()) {
    // A GPU's kernels read rows 16 bytes at a time.
    const Bytes alignments = {task.inputs.alignment, kernels::PackedArrays::kAlignment};
    ABSL_ASSIGN_OR_RETURN(
        places.input, route_.workspace->Resolve(header.input(), task.inputs.bytes(), alignments));
  }
  if (header.has_output()) {
    if (task.outputs.arrays.empty()) return Error(Cause::kBadPlace, "its output is always inline");
    const Bytes alignments = {task.outputs.alignment, task.outputs.alignment};
    ABSL_ASSIGN_OR_RETURN(places.output, route_.workspace->Resolve(
                                             header.output(), task.outputs.bytes(), alignments));
  }
  return places;
}

}  // namespace ketstream::server
