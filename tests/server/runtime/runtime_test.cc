// The runtime by itself. This program links no gRPC.
#include "server/runtime/runtime.h"

#include <gmock/gmock.h>

#include <cmath>
#include <future>

#include "common/error.h"
#include "kernels/operations/registry.h"

namespace ketstream::server {
namespace {

namespace operations = kernels::operations;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Gathers a work's inline outputs, as float64.
class Gatherer : public Observer {
 public:
  void PartEnded(const Engine& /*engine*/, const Work& work, const Output& output) override {
    const std::span own(reinterpret_cast<const double*>(output.data.get()),
                        output.bytes / sizeof(double));
    numbers.insert(numbers.end(), own.begin(), own.end());
    if (!work.status().ok() || work.done()) status.set_value(work.status());
  }

  std::vector<double> numbers;
  std::promise<absl::Status> status;
};

class RuntimeTest : public ::testing::Test {
 protected:
  // For the encoding "angle" on one qubit, whose state is (cos x, sin x).
  Request RequestFor(const kernels::Operation& operation, uint64_t rows) {
    const kernels::Request source = {.encoding = "angle", .qubits = 1, .use = operation.use};
    const std::string key = std::string(operation.name) + std::string(32, ' ');
    return {*runtime_.fleet().Choose(""),
            &operation,
            *runtime_.programs().CompileNow(key, source),
            {.rows = rows, .columns = 1}};
  }

  absl::StatusOr<std::vector<double>> Run(Request request, std::vector<double> input) {
    const auto owner = std::make_shared<std::vector<double>>(std::move(input));
    const Buffer buffer = {Memory(owner, reinterpret_cast<std::byte*>(owner->data()))};
    const auto gatherer = std::make_shared<Gatherer>();
    const auto arrays = [&](const kernels::Task& task) -> absl::StatusOr<Places> {
      EXPECT_EQ(task.inputs.bytes(), sizeof(double) * owner->size());
      return Places{0, buffer};
    };
    absl::Status status = runtime_.Submit(std::move(request), arrays, gatherer).status();
    if (status.ok()) status = gatherer->status.get_future().get();
    if (!status.ok()) return status;
    return gatherer->numbers;
  }

  Runtime& runtime() { return runtime_; }

 private:
  Runtime runtime_{*Fleet::Create({.devices = {"cpu"}, .host_memory = 64 << 20}),
                   {.bytes = 8 << 10}};
};

auto Near(double value) { return DoubleNear(value, 1e-14); }

TEST_F(RuntimeTest, EachOperationRunsThroughSubmit) {
  EXPECT_THAT(*Run(RequestFor(operations::kStates, 1), {0.3}),
              ElementsAre(Near(std::cos(0.3)), 0, Near(std::sin(0.3)), 0));

  Request measure = RequestFor(operations::kExpectations, 2);
  measure.arguments.observables = {{{1, "Z", {0}}}};
  EXPECT_THAT(*Run(measure, {0.3, 0.5}), ElementsAre(Near(std::cos(0.6)), Near(std::cos(1.0))));

  Request gradient = RequestFor(operations::kGradient, 1);
  gradient.arguments = {measure.arguments.observables, true};
  // The row, its padding to 16 bytes, and the cotangent.
  EXPECT_THAT(*Run(gradient, {0.3, 0, 5}), ElementsAre(Near(-10 * std::sin(0.6))));

  const double overlap = std::pow(std::cos(0.2), 2);
  EXPECT_THAT(*Run(RequestFor(operations::kGram, 2), {0.3, 0.5}),
              ElementsAre(1, Near(overlap), Near(overlap), 1));
}

TEST_F(RuntimeTest, BadRequestIsReturnedAndBadValueIsObserved) {
  EXPECT_EQ(DetailsOf(Run(RequestFor(operations::kExpectations, 1), {0}).status()).cause,
            Cause::kBadObservable);
  EXPECT_THAT(Run(RequestFor(operations::kStates, 2), {0, NAN}).status().message(),
              HasSubstr("row 1, column 0: nan"));
}

TEST_F(RuntimeTest, CacheKeepsWhatIsInUseAndDropsTheRestWithinItsBudget) {
  ProgramCache& cache = runtime().programs();
  const auto key = [](int number) { return std::string(33 + number, 'k'); };
  const kernels::Request source = {.encoding = "angle", .qubits = 1};
  const auto held = *cache.CompileNow(key(0), source);
  for (int i = 1; i < 50; ++i) ASSERT_TRUE(cache.CompileNow(key(i), source).ok());
  EXPECT_LE(cache.usage().bytes, 8 << 10);
  EXPECT_EQ(cache.Find(key(0)), held);
  EXPECT_EQ(*cache.CompileNow(key(0), source), held);
  EXPECT_EQ(cache.Find(key(1)), nullptr);
  EXPECT_NE(cache.Find(key(49)), nullptr);
}

}  // namespace

}  // namespace ketstream::server
