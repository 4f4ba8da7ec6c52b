// The kernels on the CPU. Their results don't depend on the number of threads.
#pragma once

#include <atomic>

#include "common/thread_pool.h"
#include "kernels/backend/backend.h"

namespace ketstream::kernels::cpu {

struct Context : kernels::Context {
  std::atomic<Fault> first_fault = kNoFault;
};

// A stretch of a loop has finished when its `run` returns.
class Backend : public kernels::Backend {
 public:
  static constexpr int kChainPackRows = 4;

  explicit Backend(int threads, ExecutorChoice choice = ExecutorChoice::kCheapest)
      : pool_(threads), choice_(choice) {}

  uint64_t ScratchBytes(const Plan& plan) const override;
  Features FeaturesFor(const Plan& plan) const override { return FeaturesOf(plan, 2); }
  uint64_t FeatureScratchBytes(const Plan& plan, const Features& features) const override;
  Loops CheckAngles(const Plan& plan, const Arrays& arrays) const override;
  Loops WriteStates(const Plan& plan, const Arrays& arrays) const override;
  Loops WriteFeatures(const Plan& plan, const Features& features,
                      const Arrays& arrays) const override;
  Loops WriteTile(const MatrixTile& tile) const override;
  Traits traits() const override {
    return {Space::kHost,
            0x1p36,
            circuit::kTileBits,
            pool_.threads() * (uint64_t{2} << 20U),
            kWeightSums,
            kChainPackRows,
            CeilDiv(pool_.threads(), 2)};
  }
  Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
              std::byte* to) const override;
  // The CPU reads the program's own tables.
  const std::byte* Prepare(const std::shared_ptr<const void>& /*owner*/,
                           std::span<const std::byte> tables, std::byte* /*spare*/,
                           Loops& /*loops*/) const override {
    return tables.data();
  }
  Loop Run(Job job, int64_t indices, Effort effort) const override;
  Loop Run(const Measure& measure, int64_t shares, Effort effort) const override;
  Loop Run(const Observe& observe, int64_t shares, Effort effort) const override;
  Loop Run(const BackwardPass& pass, int64_t tiles, Effort effort) const override;
  Loop Run(const SumWeights& sum, int64_t indices, Effort effort) const override;
  Loop Run(const ChainStage& stage, int64_t indices, Effort effort) const override;
  bool IsSmall(const Plan& plan, SmallRun::Result result) const override;
  uint64_t SmallScratchBytes(const Plan& /*plan*/, size_t /*terms*/) const override { return 0; }
  Loops RunSmall(const Plan& plan, const SmallRun& run) const override;
  bool MeasuresOnChip(const Plan& /*plan*/) const override { return false; }

 private:
  // So many sums keep one thread's additions from waiting for each other.
  static constexpr int64_t kWeightSums = 8;

  // Runs a job on Pauli strings a tile at a time.
  template <typename Own>
  Loop InTiles(const Own& job, int64_t shares, Effort effort,
               void (*run)(const Own&, int64_t)) const;

  mutable ThreadPool pool_;
  const ExecutorChoice choice_;
};

}  // namespace ketstream::kernels::cpu
