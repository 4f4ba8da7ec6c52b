// The operation of an Encode call.
#include "common/status_macros.h"
#include "kernels/error.h"
#include "server/engine/states_work.h"
#include "server/service/operation.h"

namespace ketstream::server {
namespace {

class States : public Operation {
 public:
  States(Route route, Programs& programs) : route_(std::move(route)), programs_(programs) {}

  std::shared_ptr<Batch> MakeBatch(const v1::Batch& header,
                                   const Definitions& definitions) override {
    return std::make_shared<Batch>(header, MakeWork(header, definitions));
  }

 private:
  absl::StatusOr<std::shared_ptr<Work>> MakeWork(const v1::Batch& header,
                                                 const Definitions& definitions) const {
    if (header.role() != v1::ROLE_UNSPECIFIED) {
      return Error(Cause::kBadFraming, "only a Gram call's batches have a role");
    }
    KETSTREAM_LET(plan, programs_.PlanOf(header, kernels::Purpose::kStates, definitions));
    const kernels::Shape& shape = plan.shape;
    KETSTREAM_LET(
        rows, Find(header.has_input(), header.input(), shape.input_bytes(), SizeOf(shape.input)));
    KETSTREAM_LET(
        states, Find(header.has_output(), header.output(), shape.output_bytes(), kPlaceAlignment));
    return std::make_shared<StatesWork>(
        route_.engine->device(), plan,
        RowsWork::Places{header.first_row(), std::move(rows), std::move(states)});
  }

  absl::StatusOr<Place> Find(bool is_named, const v1::Place& place, uint64_t bytes,
                             uint64_t host_alignment) const {
    if (!is_named) return Place();
    if (route_.workspace == nullptr) {
      return Error(Cause::kBadPlace, "it names a region, but the stream's route has no workspace");
    }
    KETSTREAM_LET(buffer, route_.workspace->Resolve(place, bytes, host_alignment));
    return Place(std::move(buffer));
  }

  const Route route_;
  Programs& programs_;
};

}  // namespace

std::unique_ptr<Operation> StatesOperation(Route route, Programs& programs) {
  return std::make_unique<States>(std::move(route), programs);
}

}  // namespace ketstream::server
