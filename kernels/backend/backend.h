// What the CPU or a GPU can compute. kernels/cpu/ and kernels/cuda/ implement this interface, and
// operations are written against it.
//
// A backend never runs anything when it is asked: it returns loops, which an engine's workers run a
// stretch at a time.
#pragma once

#include <cstddef>

#include "kernels/backend/loop.h"
#include "kernels/backend/memory.h"
#include "kernels/encodings/program.h"
#include "kernels/math/features.h"

namespace ketstream::kernels {

class JobRunner;
struct Measure;

// Addresses in the backend's own memory, each aligned to its elements. After a fault the output is
// unspecified.
struct Arrays {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
  // Only where JobRunner::MeasuresOnChip. WriteStates then measures, and leaves the output alone.
  const Measure* measure = nullptr;
};

// Making a loop reads no array. Loops must not outlive their backend. Thread-safe.
class Backend {
 public:
  struct Traits {
    // The memory that kernels read and write.
    Space space;
    // The most work in one tile of a Gram matrix. Smaller tiles reach the client sooner.
    double tile_flops;
  };

  virtual ~Backend() = default;

  virtual Traits traits() const = 0;
  virtual const JobRunner& jobs() const = 0;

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
};

// The cheapest features for a plan, with no moduli, on a backend where a chain's flops take
// `chain_slowness` times as long as those of a matrix product.
Features FeaturesOf(const Plan& plan, double chain_slowness);

}  // namespace ketstream::kernels
