// The operation of an Encode call: states, expectations or a gradient.
#include "common/status_macros.h"
#include "kernels/error.h"
#include "server/engine/states_work.h"
#include "server/engine/training_work.h"
#include "server/service/operation.h"
#include "server/service/wire.h"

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
    const v1::Role role = header.role();
    if (role != v1::ROLE_UNSPECIFIED && role != v1::ROLE_EXPECT && role != v1::ROLE_GRADIENT) {
      return Error(Cause::kBadFraming, "an Encode batch's role is none, expect or gradient");
    }
    KETSTREAM_LET(plan, programs_.PlanOf(header, kernels::Purpose::kStates, definitions));
    const kernels::Shape shape = plan.shape;
    const Device& device = route_.engine->device();
    if (role == v1::ROLE_UNSPECIFIED) {
      if (!header.observables().empty())
        return Error(Cause::kBadFraming, "it has observables, but not the role expect or gradient");
      KETSTREAM_LET(
          places, PlacesOf(header, shape.input_bytes(), SizeOf(shape.input), shape.output_bytes()));
      return std::make_shared<StatesWork>(device, plan, std::move(places));
    }
    using Result = kernels::training::Task::Result;
    const Result gradient =
        header.row_gradient() ? Result::kWholeGradient : Result::kWeightGradient;
    KETSTREAM_LET(task, kernels::training::Task::From(
                            std::move(plan), ObservablesOf(header),
                            role == v1::ROLE_EXPECT ? Result::kExpectations : gradient));
    const uint64_t alignment = role == v1::ROLE_EXPECT ? SizeOf(shape.input) : kPlaceAlignment;
    KETSTREAM_LET(places, PlacesOf(header, task.input_bytes(), alignment, task.output_bytes()));
    return std::make_shared<TrainingWork>(device, task, std::move(places));
  }

  absl::StatusOr<RowsWork::Places> PlacesOf(const v1::Batch& header, uint64_t input_bytes,
                                            uint64_t input_alignment, uint64_t output_bytes) const {
    KETSTREAM_LET(input, Find(header.has_input(), header.input(), input_bytes, input_alignment));
    KETSTREAM_LET(output,
                  Find(header.has_output(), header.output(), output_bytes, kPlaceAlignment));
    return RowsWork::Places{header.first_row(), std::move(input), std::move(output)};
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
