// The kernels on a GPU.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/blas.h"
#include "kernels/cuda/executor_costs.h"
#include "kernels/cuda/jobs.h"
#include "kernels/cuda/status.h"
#include "kernels/cuda/table_store.h"

namespace ketstream::kernels::cuda {

// What a launch takes, however little it does.
inline constexpr double kLaunchSeconds = 4e-6;

struct Context : kernels::Context {
  cudaStream_t stream = nullptr;
  FaultSink faults;
  Blas blas;
};

// A GPU's workers give its loops no other kind of context.
inline Context& Own(kernels::Context& context) { return static_cast<Context&>(context); }

// A stretch of a loop is queued on the context's stream, and nothing synchronises but a program's
// first batch, once. A unit is a whole launch. Unlike on the CPU, that is short enough: a pass over
// the longest row takes about 12 ms on an H100, and a stream of higher priority gets in between its
// blocks.
class Backend : public kernels::Backend {
 public:
  struct Options {
    // The most that one block may use. Zero is all that the device has.
    int shared_memory_bytes = 0;
    // Rows are launched in groups that take about this long for a pass.
    double launch_seconds = 4e-3;
    ExecutorChoice executor = ExecutorChoice::kCheapest;
  };

  // For the current device. Fails if this build has no code for it.
  static absl::StatusOr<Backend> Create(const Options& options);

  uint64_t ScratchBytes(const Plan& plan) const override;
  Features FeaturesFor(const Plan& plan) const override;
  uint64_t FeatureScratchBytes(const Plan& plan, const Features& features) const override;
  Loops CheckAngles(const Plan& plan, const Arrays& arrays) const override;
  Loops WriteStates(const Plan& plan, const Arrays& arrays) const override;
  Loops WriteFeatures(const Plan& plan, const Features& features,
                      const Arrays& arrays) const override;
  Loops WriteTile(const MatrixTile& tile) const override;
  // The flops are those of a full tile of 16-qubit states.
  Traits traits() const override {
    return {Space::kDevice, 0x1p39, kSummedQubits, uint64_t{768} << 20U, kMostWeightSums, 1, 1};
  }
  Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
              std::byte* to) const override;
  Loop UploadWeights(const Plan& plan, std::byte* to) const override;
  const std::byte* Prepare(const std::shared_ptr<const void>& owner,
                           std::span<const std::byte> tables, std::byte* spare,
                           Loops& loops) const override;
  Loop Run(Job job, int64_t indices, Effort effort) const override;
  Loop Run(const Measure& measure, int64_t shares, Effort effort) const override;
  Loop Run(const Observe& observe, int64_t shares, Effort effort) const override;
  Loop Run(const BackwardPass& pass, int64_t tiles, Effort effort) const override;
  Loop Run(const SumWeights& sum, int64_t indices, Effort effort) const override;
  Loop Run(const ChainStage& stage, int64_t indices, Effort effort) const override;
  bool IsSmall(const Plan& plan, SmallRun::Result result) const override;
  uint64_t SmallScratchBytes(const Plan& plan, size_t terms) const override;
  Loops RunSmall(const Plan& plan, const SmallRun& run) const override;
  bool MeasuresOnChip(const Plan& plan) const override;

 private:
  Backend(DeviceLimits limits, Speeds speeds, const Options& options,
          std::shared_ptr<TableStore> tables)
      : limits_(limits),
        speeds_(speeds),
        launch_seconds_(options.launch_seconds),
        choice_(options.executor),
        tables_(std::move(tables)) {}

  double Seconds(uint64_t bytes, double flops, ScalarType type) const;
  template <typename Launch>
  Loop InGroups(const Plan& plan, const Arrays& arrays, uint64_t output_stride, double row_seconds,
                int passes, Launch launch) const;

  // The time for one entry of a Gram matrix, not counting the sum of its slices.
  double EntrySeconds(const Features& features) const;
  Loops WriteResidues(const Plan& plan, const Features& features, const Arrays& arrays) const;

  struct CircuitLayout;
  CircuitLayout LayOut(const Plan& plan, const circuit::Compiled& compiled) const;
  uint64_t CircuitScratchBytes(const Plan& plan, const Interpreted& family) const;
  // The scratch that CheckAngles needs, which is none for a built-in encoding.
  uint64_t AngleScratchBytes(const Plan& plan) const;
  // With no output, it only checks the rows' angles.
  Loops RunCircuit(const Plan& plan, const Interpreted& family, const Arrays& arrays) const;

  DeviceLimits limits_;
  Speeds speeds_;
  double launch_seconds_;
  ExecutorChoice choice_;
  std::shared_ptr<TableStore> tables_;
};

}  // namespace ketstream::kernels::cuda
