// The operation of a Gram call, which keeps the stream's latest reference batch.
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <format>

#include "absl/status/status_macros.h"
#include "kernels/error.h"
#include "server/engine/gram_work.h"
#include "server/service/operation.h"

namespace ketstream::server {
namespace {

class Gram : public Operation {
 public:
  Gram(Route route, Programs& programs) : route_(std::move(route)), programs_(programs) {}

  std::shared_ptr<Batch> MakeBatch(const v1::Batch& header,
                                   const Definitions& definitions) override {
    auto batch = std::make_shared<Batch>(header, MakeWork(header, definitions));
    if (!batch->is_reference()) return batch;
    reference_ = batch;
    encoding_ = header.encoding();
    return batch;
  }

 private:
  absl::StatusOr<std::shared_ptr<Work>> MakeWork(const v1::Batch& header,
                                                 const Definitions& definitions) const {
    const v1::Role role = header.role();
    if (role != v1::ROLE_REFERENCE && role != v1::ROLE_QUERY && role != v1::ROLE_SYMMETRIC) {
      return Error(Cause::kBadFraming, "a Gram batch's role is reference, query or symmetric");
    }
    if (role == v1::ROLE_REFERENCE && header.has_output())
      return Error(Cause::kBadPlace, "a reference batch has no output");
    ABSL_ASSIGN_OR_RETURN(auto plan, programs_.PlanOf(header, definitions));
    ABSL_ASSIGN_OR_RETURN(auto reference, role == v1::ROLE_QUERY
                                              ? ReferenceFor(header.encoding(), plan)
                                              : std::shared_ptr<const Operand>());
    const kernels::Shape& shape = plan.shape;
    const uint64_t entry = SizeOf(EntryType(shape));
    const int64_t columns = reference != nullptr ? reference->plan.shape.rows : shape.rows;
    ABSL_ASSIGN_OR_RETURN(auto places,
                          PlacesOf(route_, header, {shape.input_bytes(), SizeOf(shape.input)},
                                   {entry * shape.rows * columns, entry}));
    const Device& device = route_.engine->device();
    if (role != v1::ROLE_REFERENCE)
      return GramWork::ForMatrix(device, plan, std::move(places), reference);
    return GramWork::ForReference(device, plan, std::move(places),
                                  reference_ != nullptr ? reference_->ticket : 0);
  }

  absl::StatusOr<std::shared_ptr<const Operand>> ReferenceFor(const v1::Encoding& encoding,
                                                              const kernels::Plan& plan) const {
    if (reference_ == nullptr) {
      return Error(Cause::kBadFraming, "it is a query, but the stream has had no reference batch");
    }
    if (!reference_->status().ok()) {
      return Error(
          Cause::kBadFraming,
          std::format("it is a query, but its reference, batch {}, failed", reference_->id()));
    }
    const Operand& rows = static_cast<const GramWork&>(*reference_->work()).own();
    const kernels::Shape& own = plan.shape;
    const kernels::Shape& other = rows.plan.shape;
    // A number may have got another circuit since.
    const bool same = encoding.circuit_number() != 0
                          ? plan.program == rows.plan.program
                          : google::protobuf::util::MessageDifferencer::Equals(encoding, encoding_);
    if (!same || own.output != other.output) {
      return Error(Cause::kBadEncoding,
                   "a query has the same encoding and output type as its reference");
    }
    if (!std::ranges::equal(plan.weight_values(), rows.plan.weight_values())) {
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
    return std::shared_ptr<const Operand>(reference_->work(), &rows);
  }

  const Route route_;
  Programs& programs_;
  std::shared_ptr<const Batch> reference_;
  v1::Encoding encoding_;
};

}  // namespace

std::unique_ptr<Operation> GramOperation(Route route, Programs& programs) {
  return std::make_unique<Gram>(std::move(route), programs);
}

}  // namespace ketstream::server
