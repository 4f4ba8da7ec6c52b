// What a device can compute.
#pragma once

#include <cstddef>

#include "kernels/gram.h"
#include "kernels/loop.h"

namespace ketstream::kernels {

class JobRunner;
namespace training {
struct Measure;
}  // namespace training

// In the device's own memory, each aligned to its elements. After a fault the output is
// unspecified.
struct Arrays {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  std::byte* scratch = nullptr;
  // Only where Executor::MeasuresOnChip. WriteStates then does this, and leaves the output alone.
  const training::Measure* measure = nullptr;
};

// Making a loop reads no array and runs nothing. Loops must not outlive this. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  // What should stand for the plan's rows in a matrix. Its Plain() form will do too.
  virtual Features FeaturesFor(const Plan& plan) const = 0;

  // For the plan's states; or for its features, and for CheckAngles.
  virtual uint64_t ScratchBytes(const Plan& plan) const = 0;
  virtual uint64_t FeatureScratchBytes(const Plan& plan, const Features& features) const = 0;

  virtual Loops WriteStates(const Plan& plan, const Arrays& arrays) const = 0;

  // For a circuit. It only works out the rows' angles, to report any fault, and has no output.
  virtual Loops CheckAngles(const Plan& plan, const Arrays& arrays) const = 0;

  // For rows that row_check.h has passed, and CheckAngles too if they go through a circuit.
  virtual Loops WriteFeatures(const Plan& plan, const Features& features,
                              const Arrays& arrays) const = 0;

  virtual Loops WriteTile(const MatrixTile& tile) const = 0;

  virtual const JobRunner& jobs() const = 0;
};

}  // namespace ketstream::kernels
