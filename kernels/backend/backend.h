// What the CPU or a GPU can compute. kernels/cpu/ and kernels/cuda/ implement this interface, and
// operations are written against it.
//
// A backend never runs anything when it is asked: it returns loops, which an engine's workers run a
// stretch at a time.
#pragma once

#include <cstddef>

#include "kernels/backend/chain_stage.h"
#include "kernels/backend/job.h"
#include "kernels/backend/loop.h"
#include "kernels/backend/memory.h"
#include "kernels/backend/primitives.h"
#include "kernels/encodings/program.h"
#include "kernels/math/features.h"

namespace ketstream::kernels {

// Addresses in the backend's own memory, each aligned to its elements. After a fault the output is
// unspecified.
struct Arrays {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
  // Only where Backend::MeasuresOnChip. WriteStates then measures, and leaves the output alone.
  const Measure* measure = nullptr;
  // The rows of Plan::Start, if they aren't the input itself.
  const std::byte* start_input = nullptr;

  Arrays ForStart() const {
    return {start_input != nullptr ? start_input : input, output, scratch};
  }
};

// What one of a job's indices takes, from which a backend estimates its time.
struct Effort {
  double bytes = 0;
  double flops = 0;
};

// Making a loop reads no array. Loops must not outlive their backend. Thread-safe.
class Backend {
 public:
  struct Traits {
    // The memory that kernels read and write.
    Space space;
    // The most work in one tile of a Gram matrix. Smaller tiles reach the client sooner.
    double tile_flops;
    // Measure and BackwardPass give one partial sum for each 2^this of a row's amplitudes.
    int summed_qubits;
    // The scratch with which a group of rows runs best.
    uint64_t group_bytes;
    // The most partial sums that SumWeights has for each weight.
    int64_t weight_sums;
    // How many rows a ChainStage takes as one pack, and how many packs at least keep it busy.
    int64_t chain_pack_rows;
    int64_t chain_packs;
  };

  virtual ~Backend() = default;

  virtual Traits traits() const = 0;

  // The scratch that WriteStates needs.
  virtual uint64_t ScratchBytes(const Plan& plan) const = 0;
  virtual Loops WriteStates(const Plan& plan, const Arrays& arrays) const = 0;

  // Evaluates a circuit's angles for each row, only to report any fault. There is no output.
  virtual Loops CheckAngles(const Plan& plan, const Arrays& arrays) const = 0;

  // What should stand for the plan's rows in a Gram matrix. Their Plain() form will do too.
  virtual Features FeaturesFor(const Plan& plan) const = 0;
  // The scratch that WriteFeatures and CheckAngles need.
  virtual uint64_t FeatureScratchBytes(const Plan& plan, const Features& features) const = 0;
  // The rows must have passed their checks. A chain's features are made by jobs, and not here.
  virtual Loops WriteFeatures(const Plan& plan, const Features& features,
                              const Arrays& arrays) const = 0;
  virtual Loops WriteTile(const MatrixTile& tile) const = 0;

  // Copies host memory, which `owner` keeps alive, to the backend's.
  virtual Loop Upload(std::shared_ptr<const void> owner, std::span<const std::byte> bytes,
                      std::byte* to) const = 0;

  // Copies the plan's weights to the backend's memory, as float64.
  virtual Loop UploadWeights(const Plan& plan, std::byte* to) const {
    return Upload(plan.weights, std::as_bytes(plan.weight_values()), to);
  }

  // Returns where kernels find `tables`, and adds to `loops` any copy that they need. Their `owner`
  // is something that serves many batches, such as a program. A backend keeps the tables for as
  // long as the owner lives, if it has room. Otherwise they go to `spare`, in the scratch.
  virtual const std::byte* Prepare(const std::shared_ptr<const void>& owner,
                                   std::span<const std::byte> tables, std::byte* spare,
                                   Loops& loops) const = 0;

  virtual Loop Run(Job job, int64_t indices, Effort effort) const = 0;
  virtual Loop Run(const Measure& measure, int64_t shares, Effort effort) const = 0;
  virtual Loop Run(const Observe& observe, int64_t shares, Effort effort) const = 0;
  virtual Loop Run(const BackwardPass& pass, int64_t tiles, Effort effort) const = 0;
  virtual Loop Run(const SumWeights& sum, int64_t indices, Effort effort) const = 0;
  virtual Loop Run(const ChainStage& stage, int64_t indices, Effort effort) const = 0;

  // Whether the executor for small circuits gives this result of the plan, rather than the tiles.
  // The answer doesn't depend on the rows or the weights.
  virtual bool IsSmall(const Plan& plan, SmallRun::Result result) const = 0;
  // Whether WriteStates goes to that executor. A built-in encoding has kernels of its own.
  bool WritesSmallStates(const Plan& plan) const {
    return std::holds_alternative<Interpreted>(plan.family()) &&
           IsSmall(plan, SmallRun::Result::kStates);
  }
  // SmallScratchBytes and RunSmall are only for a run that IsSmall.
  virtual uint64_t SmallScratchBytes(const Plan& plan, size_t terms) const = 0;
  virtual Loops RunSmall(const Plan& plan, const SmallRun& run) const = 0;

  // Whether WriteStates can do a Measure itself, while the plan's tiles are on the chip.
  virtual bool MeasuresOnChip(const Plan& plan) const = 0;
};

// The cheapest features for a plan, with no moduli, on a backend where a chain's flops take
// `chain_slowness` times as long as those of a matrix product.
Features FeaturesOf(const Plan& plan, double chain_slowness);

}  // namespace ketstream::kernels
