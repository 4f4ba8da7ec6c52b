// The operation of an Encode call: states, expectations or a gradient.
#include "absl/status/status_macros.h"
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
    ABSL_ASSIGN_OR_RETURN(auto plan, programs_.PlanOf(header, definitions));
    const kernels::Shape shape = plan.shape;
    const Device& device = route_.engine->device();
    if (role == v1::ROLE_UNSPECIFIED) {
      if (!header.observables().empty())
        return Error(Cause::kBadFraming, "it has observables, but not the role expect or gradient");
      ABSL_ASSIGN_OR_RETURN(auto places,
                            PlacesOf(route_, header, {shape.input_bytes(), SizeOf(shape.input)},
                                     {shape.output_bytes()}));
      return std::make_shared<StatesWork>(device, plan, std::move(places));
    }
    using Result = kernels::training::Task::Result;
    const Result gradient =
        header.row_gradient() ? Result::kWholeGradient : Result::kWeightGradient;
    ABSL_ASSIGN_OR_RETURN(
        auto task,
        kernels::training::Task::From(std::move(plan), ObservablesOf(header),
                                      role == v1::ROLE_EXPECT ? Result::kExpectations : gradient));
    Extent input = {task.input_bytes()};
    Extent output = {task.output_bytes()};
    if (role == v1::ROLE_EXPECT) {
      input.alignment = SizeOf(shape.input);
      output.alignment = SizeOf(EntryType(shape));
    }
    ABSL_ASSIGN_OR_RETURN(auto places, PlacesOf(route_, header, input, output));
    return std::make_shared<TrainingWork>(device, task, std::move(places));
  }

  const Route route_;
  Programs& programs_;
};

}  // namespace

std::unique_ptr<Operation> StatesOperation(Route route, Programs& programs) {
  return std::make_unique<States>(std::move(route), programs);
}

}  // namespace ketstream::server
